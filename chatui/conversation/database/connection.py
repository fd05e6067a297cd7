"""The SQLite file: opening it safely, transactions, and what its failures mean to a user."""

import contextlib
import errno
import os
import re
import sqlite3
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from chatui.conversation.database.migrations import MIGRATIONS
from chatui.errors import ChatuiError
from chatui.files import folders

_APPLICATION = 0x63687569  # "chui"
_BUSY_S = 10.0
_BRIEF_S = 0.25
# Without fullfsync, macOS leaves a commit in the disk's own cache.
_SETTINGS = ("foreign_keys = ON", "secure_delete = ON", "temp_store = MEMORY", "fullfsync = ON")
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_UNWRITABLE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class StoreError(ChatuiError):
    pass


def default_path() -> Path:
    return folders.data() / "conversations.db"


class Database:
    """With no path it lives in memory. The file is never replaced or emptied, whatever is in it."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._damage: StoreError | None = None
        self._syncs: ThreadPoolExecutor | None = None
        with self.explained():
            if path:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives its side files the same permissions. An existing file is left
                # unopened, as closing it would drop this process's locks on it.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_S, isolation_level=None
            )
            self._connection.row_factory = sqlite3.Row
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def make_interactive(self) -> None:
        """From now on, hardly wait for a lock, and leave waiting for the disk to a thread."""
        self._syncs = ThreadPoolExecutor(1)
        self._wait_for_locks(_BRIEF_S)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        with self.explained():
            return self._connection.execute(sql, parameters).fetchall()

    @contextlib.contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Any commit survives a crash of chatui; a durable one also survives a power cut."""
        if self._damage:
            raise self._damage  # Writing to a damaged file can spread the damage.
        if self._connection.in_transaction:
            yield
            return
        self.query(f"PRAGMA synchronous = {'FULL' if durable and not self._syncs else 'NORMAL'}")
        self._begin()
        try:
            yield
            self.query("COMMIT")
            if durable and self._syncs and self.path:
                self._syncs.submit(_sync, f"{self.path}-wal")
        finally:
            if self._connection.in_transaction:
                self._connection.rollback()

    def remove_old_copies(self) -> None:
        """Those that were made before migrations."""
        for copy in self.path.parent.glob(f"{self.path.stem}.v[0-9]*") if self.path else ():
            if re.fullmatch(r"\w+\.v\d+\.(db(-wal|-shm)?|partial)", copy.name):
                with contextlib.suppress(OSError):
                    copy.unlink()

    def close(self) -> None:
        if self._syncs:
            self._syncs.shutdown()
        self._connection.close()

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise self._explain(error) from None

    def _begin(self) -> None:
        """An interactive one waits once. Until it next gets the lock, it only tries."""
        patience = 0.0
        try:
            self.query("BEGIN IMMEDIATE")
            patience = _BRIEF_S
        finally:
            if self._syncs:
                self._wait_for_locks(patience)

    def _wait_for_locks(self, seconds: float) -> None:
        self.query(f"PRAGMA busy_timeout = {int(seconds * 1000)}")

    def _explain(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        number = getattr(error, "errno", None)
        if code in _DAMAGE or isinstance(error, msgspec.DecodeError):
            self._damage = StoreError(
                f"{self.path} is damaged ({error}), and has been left as it is.",
                "Restore a backup, try sqlite3's .recover, or move it aside to start afresh.",
            )
            return self._damage
        if code == sqlite3.SQLITE_FULL or number == errno.ENOSPC:
            return StoreError(f"The disk that holds {self.path} is full.", "Free some space.")
        if code in _UNWRITABLE or isinstance(error, OSError):
            return StoreError(
                f"Can't write to {self.path}: {getattr(error, 'strerror', None) or error}.",
                "Make it and its folder writable, or set CHATUI_HOME to another folder.",
            )
        if code == sqlite3.SQLITE_BUSY:
            return StoreError(
                f"Another program is keeping {self.path} locked.", "Close that program."
            )
        return StoreError(f"Can't use {self.path}: {error}.", "Check that its disk has space.")

    def _prepare(self) -> None:
        version = self._version()
        for setting in _SETTINGS:
            self.query(f"PRAGMA {setting}")
        self._use_wal()
        if version < len(MIGRATIONS):
            with self.transaction():
                self._migrate(self._version())  # Another process may have done so meanwhile.

    def _migrate(self, version: int) -> None:
        if self.path and 0 < version < len(MIGRATIONS):
            _copy(self.path, self.path.with_suffix(f".v{version}.db"))
        for name, steps in MIGRATIONS[version:]:
            for step in steps:
                if isinstance(step, str):
                    self.query(step)
                else:
                    step(self.query)
            self.query("INSERT INTO migrations VALUES (?, datetime())", name)
        self.query(f"PRAGMA user_version = {len(MIGRATIONS)}")
        self.query(f"PRAGMA application_id = {_APPLICATION}")

    def _version(self) -> int:
        ((application, version, tables),) = self.query(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if application != _APPLICATION and tables:
            raise StoreError(f"{self.path} is another program's database.", "Move it aside.")
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer chatui (format {version}; this one reads up "
                f"to {len(MIGRATIONS)}), and has been left as it is.",
                "Upgrade chatui.",
            )
        return int(version)

    def _use_wal(self) -> None:
        """SQLite doesn't wait for the lock that this needs when two processes start together."""
        deadline = time.monotonic() + _BUSY_S
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if (
                    error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY
                    or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.01)


def _sync(log: str) -> None:
    """SQLite keeps no lock on its log, so closing this descriptor releases none."""
    with open(log, "r+b") as file:
        if sys.platform == "darwin":
            import fcntl

            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        else:
            os.fsync(file)


def _copy(source: Path, target: Path) -> None:
    """The copy appears whole or not at all. The caller holds the lock that keeps writers out."""
    partial = target.with_suffix(".partial")
    try:
        os.close(os.open(partial, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))
        with (
            contextlib.closing(sqlite3.connect(source)) as old,
            contextlib.closing(sqlite3.connect(partial)) as copy,
        ):
            copy.execute("PRAGMA journal_mode = OFF")
            old.backup(copy)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
