"""Copying one snapshot of a whole store."""

import os
import secrets
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import delete, insert, select, update

from amem._support.files import DATABASE_FILE, folder_at
from amem.errors import InvalidInputError, StorageError
from amem.storage import schema
from amem.storage.backend import driver_of
from amem.storage.database import Database, drop_property, set_property
from amem.storage.scoped import PAGE
from amem.storage.sqlite import SqliteFolder, prepare_folder


def copy(source: Database, location: str | os.PathLike[str]) -> None:
    """Copy a snapshot of the whole store into a new folder, or into a store that is empty."""
    if folder := folder_at(location):
        folder = folder.expanduser().resolve()
        if source.backend.folder in folder.parents:
            raise InvalidInputError("a copy inside the store's own folder would keep what is forgotten there")
        if not os.path.lexists(folder / DATABASE_FILE):
            _copy_to_new_folder(source, folder, str(location))
            return
    with closing(Database(location)) as target:
        _fill(target, source)


def _copy_to_new_folder(source: Database, folder: Path, label: str) -> None:
    """Copy the store to a temporary folder and then move it into place, so a partial copy cannot pass for a store."""
    try:
        prepare_folder(folder, label)
        with TemporaryDirectory(prefix=".amem-", suffix=".partial", dir=folder) as draft:
            with closing(Database(draft)) as target:
                _fill(target, source)
                # Closing would do it too, but would not say if the disk is full.
                with target.explained():
                    if not target.backend.empty_log():
                        raise StorageError(f"cannot finish the copy in {label}: another program is reading it")
            Path(draft, DATABASE_FILE).rename(folder / DATABASE_FILE)
    except OSError as error:
        raise StorageError(f"cannot write {label}: {error.strerror}") from None


def _fill(target: Database, source: Database) -> None:
    with target.transaction(write=False) as connection:
        if connection.execute(select(schema.scopes.c.pk).limit(1)).first():
            raise InvalidInputError(f"{target.label} already holds a memory; copy to a new folder or database")
    if isinstance(source.backend, SqliteFolder) and isinstance(target.backend, SqliteFolder):
        # Pages are copied as they are, so the source's purges for its database hold for the copy too.
        with source.transaction(write=False), target.explained():  # the first refuses a closed or lost store
            source.backend.copy_to(target.backend)
    else:
        _copy_rows(target, source)
    with target.transaction(write=True) as connection:
        connection.execute(update(schema.scopes).values(lease=None, lease_until=0.0))
        # The copies now change apart, so they must not share collections on a Chroma server.
        connection.execute(delete(schema.pending_purges).where(schema.pending_purges.c.kind.startswith("chroma")))
        drop_property(connection, schema.FEEDS_A_CHROMA_SERVER)
        set_property(connection, "store_id", secrets.token_hex(8))


def _copy_rows(target: Database, source: Database) -> None:
    with source.transaction(write=False) as reading, target.transaction(write=True) as writing:
        driver_of(reading).allow_long_statements()
        writing.execute(delete(schema.properties))
        writing.execute(delete(schema.tombstones))
        writing.execute(delete(schema.aliases))
        for table in schema.tables.sorted_tables:
            if table is schema.pending_purges:
                continue  # no deleted row is copied
            stream = reading.execute(select(table), execution_options={"stream_results": True})
            for page in stream.mappings().partitions(PAGE):
                writing.execute(insert(table), [dict(row) for row in page])
