"""Brings a database to the current format, or refuses it untouched."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from amem._support.concurrency import fork_safe_lock
from amem.errors import StorageError
from amem.storage import schema
from amem.storage.backend import Backend

FORMATS = ("1", "2", "3")
VERSION_TABLE = "amem_format"

_alembic_is_global = fork_safe_lock()


def upgrade(backend: Backend, *, mask_secrets: bool) -> bool:
    """Returns whether the store was in an older format."""
    stored = format_of(backend)
    if stored == FORMATS[-1]:
        return False
    # Alembic is slow to import, and most openings do not need it.
    from alembic import command
    from alembic.config import Config

    with _alembic_is_global, backend.migrating() as connection:
        if _stored_format(connection, backend) == FORMATS[-1]:
            return False  # another process came first
        config = Config(attributes={"connection": connection, "mask_secrets": mask_secrets, "from_format": stored})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
        backend.finish_migration(connection)
    return stored is not None


def format_of(backend: Backend) -> str | None:
    """None if the database holds no store yet."""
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
