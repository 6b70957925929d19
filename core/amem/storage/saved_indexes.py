"""The table of saved indexes. They hold a scope's words, and all of it can be rebuilt from the other tables."""

from dataclasses import dataclass

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Table, Text

from amem.storage.schema import SCOPED, tables

saved_indexes = Table(
    "amem_saved_indexes",
    tables,
    Column("scope", BigInteger, primary_key=True, autoincrement=False),
    Column("part", Text, primary_key=True),
    Column("piece", Integer, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)
SCOPED.append(saved_indexes)


@dataclass(slots=True, kw_only=True, repr=False)
class SavedIndexRow:
    part: str
    #: A long part is cut into pieces, since databases limit the size of a value.
    piece: int
    data: bytes
