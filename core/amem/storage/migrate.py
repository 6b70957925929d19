"""Brings a database to the current format, or refuses it untouched."""

import threading
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import SQLAlchemyError

from amem._support.locations import DATABASE_FILE, is_url
from amem.errors import StorageError
from amem.storage import schema
from amem.storage.backends import backend_for
from amem.storage.backends.base import Backend

FORMATS = ("1", "2", "3")
VERSION_TABLE = "amem_format"

_alembic_is_global = threading.Lock()


def require_store(location: str) -> None:
    """Opening creates a store, which would hide a mistyped folder or database."""
    if is_url(location):
        exists = True  # if the server cannot say, opening it gives the reason
        with closing(backend_for(location)) as backend, suppress(SQLAlchemyError):
            location, exists = backend.label, inspect(backend.engine).has_table(VERSION_TABLE)
    else:
        exists = (Path(location).expanduser() / DATABASE_FILE).is_file()
    if not exists:
        raise StorageError(f"there is no amem store at {location}; `amem add` and `amem import` create one")


def upgrade(backend: Backend, *, mask_secrets: bool) -> bool:
    """Returns whether the store was in an older format."""
    with backend.begin(write=False) as connection:
        stored = _stored_format(connection, backend)
    if stored == FORMATS[-1]:
        return False
    # Alembic is slow to import, and most openings do not need it.
    from alembic import command
    from alembic.config import Config

    with _alembic_is_global, backend.migrating() as connection:
        if _stored_format(connection, backend) == FORMATS[-1]:
            return False  # another process came first
        config = Config(attributes={"connection": connection, "mask_secrets": mask_secrets})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
        backend.finish_migration(connection)
        connection.commit()
    return stored is not None


def _stored_format(connection: Connection, backend: Backend) -> str | None:
    present = set(inspect(connection).get_table_names())
    if VERSION_TABLE not in present:
        # A server's database may be shared with other programs, as long as no table name clashes.
        foreign = present if backend.folder else present & set(schema.tables.tables)
        if foreign:
            raise StorageError(f"{backend.label} is not an amem store: it has another program's table {min(foreign)!r}")
        return None
    stored: str | None = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    if stored not in FORMATS:
        raise StorageError(f"{backend.label} was written by a newer version of amem (format {stored}); upgrade amem")
    return stored
