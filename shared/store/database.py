"""Connections and transactions, on SQLite or PostgreSQL."""

import contextlib
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from thalweg.shared.errors import Invalid, NotFound, StorageFull, Unavailable
from thalweg.shared.settings import Settings

_MIGRATION_LOCK = 0x7468616C


class Now(sa.FunctionElement[float]):
    """The database's clock, which is the one that all hosts agree on."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


class Database:
    def __init__(self, settings: Settings) -> None:
        url = sa.make_url(
            settings.database_url or sa.URL.create("sqlite", database=str(settings.in_home("thalweg.db")))
        )
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._writers: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if self.is_sqlite:
            self.engine = sa.create_engine(url, connect_args={"timeout": 30}, pool_size=8, max_overflow=64)
            sa.event.listen(self.engine, "connect", _configure_sqlite)
            self._writers = threading.Lock()  # fairer than SQLite's sleeping and trying again
        else:
            # A process that freezes inside a transaction must not keep its locks past its lease.
            timeout = f"-c idle_in_transaction_session_timeout={int(settings.lease_seconds * 500)}"
            self.engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={"connect_timeout": 5, "tcp_user_timeout": 10_000, "options": timeout},
                pool_pre_ping=True,
                pool_size=8,
                max_overflow=0,
            )

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Each statement sees what was committed before it."""
        with _naming_outages(), self.engine.connect() as connection:
            yield connection if self.is_sqlite else connection.execution_options(isolation_level="AUTOCOMMIT")

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._writers, _naming_outages(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # else a read followed by a write can be lost
            yield connection

    def migrate(self) -> None:
        """Safe to run in many processes at once: one migrates while the others wait."""
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", str(files("thalweg.migrations")).replace("%", "%%"))
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError as error:
                raise Invalid("newer_database", f"A later release wrote this database; upgrade. ({error})") from None


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions are begun by `writing`
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


@contextlib.contextmanager
def _naming_outages() -> Iterator[None]:
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise Unavailable("database_unavailable", "The database is too busy. Try again.") from error
    except sa.exc.DBAPIError as error:
        if (
            getattr(error.orig, "sqlite_errorname", "") == "SQLITE_FULL"
            or getattr(error.orig, "sqlstate", "") == "53100"
        ):
            raise StorageFull("disk_full", "The database's disk is full. Free some space.") from error
        if isinstance(error, sa.exc.OperationalError) or error.connection_invalidated:
            raise Unavailable("database_unavailable", "The database does not answer. Try again.") from error
        raise


def new_id(prefix: str) -> str:
    """Ids sort by their time of making."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(4)}"


def upsert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def row_of(
    connection: sa.Connection, table: sa.Table, id: str, *, lock: Literal["share", "update"] | None = None
) -> sa.RowMapping:
    query = sa.select(table).where(table.c.id == id)
    query = query.with_for_update(read=lock == "share") if lock else query
    row = connection.execute(query).mappings().first() if id.isprintable() else None
    if row is None:
        kind = table.name.removesuffix("s")
        raise NotFound(f"{kind}_not_found", f"There is no {kind} {id[:100]!r}.")
    return row


def page_of(
    connection: sa.Connection, table: sa.Table, cursor: str | None, limit: int, *conditions: sa.ColumnElement[bool]
) -> dict[str, Any]:
    """Newest first."""
    query = sa.select(table).where(*conditions).order_by(table.c.id.desc()).limit(limit + 1)
    rows = connection.execute(query.where(table.c.id < cursor) if cursor else query).mappings().all()
    return {"items": rows[:limit], "next": rows[limit - 1]["id"] if len(rows) > limit else None}
