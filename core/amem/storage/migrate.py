"""Creates a store's tables, or brings an older store to the current format. Any other database is refused untouched."""

import secrets
from pathlib import Path

from sqlalchemy import Connection, insert, inspect

from amem._support.concurrency import fork_safe_lock
from amem.errors import StorageError
from amem.storage import schema
from amem.storage.backend import Backend

FORMATS = ("1", "2", "3")
VERSION_TABLE = "amem_format"

_alembic_is_global = fork_safe_lock()


def upgrade(backend: Backend, *, mask_secrets: bool) -> bool:
    """Create the store's tables, or migrate them to the current format. Returns whether it had an older format."""
    if format_of(backend) == FORMATS[-1]:
        return False
    with backend.migrating() as connection:
        stored = _stored_format(connection, backend)
        if stored == FORMATS[-1]:
            return False  # another process came first
        if stored is None:
            _create(connection)
        else:
            run_migrations(connection, "head", mask_secrets=mask_secrets, from_format=stored)
        backend.finish_migration(connection)
    return stored is not None


def _create(connection: Connection) -> None:
    """Create a new store's tables directly in the current format.

    That is several times quicker than running every migration, and a reply waits for a temporary chat's store.
    """
    schema.tables.create_all(connection, checkfirst=False)
    connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('{FORMATS[-1]}')")
    random = [{"name": "salt", "value": secrets.token_hex(16)}, {"name": "store_id", "value": secrets.token_hex(8)}]
    connection.execute(insert(schema.properties), random)


def run_migrations(connection: Connection, up_to: str, **attributes: object) -> None:
    # Alembic is slow to import, and most openings do not need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection, **attributes})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with _alembic_is_global:
        command.upgrade(config, up_to)


def format_of(backend: Backend) -> str | None:
    """The store's format version, or None if the database holds no store yet."""
    with backend.reading() as connection:
        return _stored_format(connection, backend)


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
