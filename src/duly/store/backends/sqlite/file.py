"""duly's own connection to an SQLite file: one for each app in a process, used by one thread at a time."""

import os
import sqlite3
from threading import RLock
from weakref import WeakSet

# Short, so that threads sharing the connection take turns while another process holds the file.
_BUSY_SECONDS = 0.1
_LARGEST_IDLE_LOG = 16 << 20


class FileReplaced(Exception):
    pass


def wal_is_safe(version: tuple[int, ...]) -> bool:
    """Whether this SQLite has the fix for the WAL-reset bug, which can corrupt a file shared in WAL mode."""
    return version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)


class File:
    """Hold `lock` while using `connection()`."""

    def __init__(self, path: str, *, scratch: bool, warnings: list[str]) -> None:
        self.path = path
        self.is_uri = path.startswith("file:")
        self.lock = RLock()
        self._scratch = scratch
        self._warnings = warnings
        self._connection: sqlite3.Connection | None = None
        self._opened: tuple[int, int | None] = (0, None)  # by which process, and which file
        _files.add(self)

    def exists(self) -> bool:
        return self.is_uri or os.path.exists(self.path)

    def _inode(self) -> int | None:
        try:
            return None if self.is_uri or self._scratch else os.stat(self.path).st_ino
        except FileNotFoundError:
            return None

    def connection(self, *, create: bool) -> sqlite3.Connection:
        if self._connection is not None and self._opened[0] != os.getpid():
            # A server written in C forked without telling Python. The parent's connection must not be closed.
            _inherited.append(self._connection)
            self._connection = None
        if self._connection is None:
            if not create and not self.exists():
                raise FileReplaced
            self._connection = self._connect(create)
            self._opened = os.getpid(), self._inode()
        elif self._opened[1] != self._inode():  # SQLite would go on with the deleted file, unseen by others.
            self.close()
            raise FileReplaced
        return self._connection

    def _connect(self, create: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            uri=self.is_uri,
        )
        try:
            connection.executescript(
                f"""PRAGMA synchronous = {"OFF" if self._scratch else "FULL"}; PRAGMA fullfsync = ON;
                    PRAGMA cache_size = -16000; PRAGMA temp_store = MEMORY;
                    PRAGMA journal_size_limit = {_LARGEST_IDLE_LOG}"""
            )
            self._choose_journal(connection, create)
        except BaseException:
            connection.close()
            raise
        return connection

    def _choose_journal(self, connection: sqlite3.Connection, create: bool) -> None:
        """WAL mode is stored in the file and affects every program, so only a new file is put in it."""
        safe = wal_is_safe(sqlite3.sqlite_version_info)
        [(mode,)] = connection.execute("PRAGMA journal_mode")
        if mode == "delete":
            is_new = create and connection.execute("PRAGMA page_count").fetchall() == [(0,)]
            wanted = "memory" if self._scratch else "wal" if safe and is_new else "truncate"
            connection.execute(f"PRAGMA journal_mode = {wanted}").fetchall()
        elif mode == "wal" and not safe:
            self._warnings[:] = [
                f"{self.path} is in WAL mode, "
                f"which SQLite {sqlite3.sqlite_version} can corrupt in rare cases; "
                "upgrade SQLite, or run `PRAGMA journal_mode = DELETE` on the file"
            ]

    def close(self) -> None:
        with self.lock:
            if self._connection is not None and self._opened[0] == os.getpid():
                connection, self._connection = self._connection, None
                connection.close()


# SQLite's record of the locks it holds must not cross a fork, so no connection is open during one.
_files: WeakSet[File] = WeakSet()
_forking: list[File] = []
_inherited: list[sqlite3.Connection] = []
_fork_lock = RLock()


def _before_fork() -> None:
    _fork_lock.acquire()
    for file in list(_files):
        file.lock.acquire()
        _forking.append(file)
        file.close()


def _after_fork() -> None:
    while _forking:
        _forking.pop().lock.release()
    _fork_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
