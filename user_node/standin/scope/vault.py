"""Where the endpoint keeps what it has hidden. A row can be found and read only with the value that it is about.

A row's name is a keyed digest of its scope and that value, and its content is encrypted under another such digest.
"""

from __future__ import annotations

import hashlib
import json
import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from splitveil.errors import BadInput, Fault
from splitveil.files import read_or_create, write_private
from splitveil.storage.database import open_database
from user_node.pacing import checkpoint
from user_node.standin.core.index import Stretches
from user_node.standin.scope.memory import Memory

FORMAT, KEPT_DAYS = 2, 30
_KEY_BYTES, _NONCE_BYTES, _HEAD, _BATCH = 32, 12, 3, 200
_PART = 5000  # So many characters are searched at a time.
# `head` and `size` say where in a text, and how far, it is worth taking a digest to look for a value.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS rows (
    name BLOB PRIMARY KEY, head BLOB, size INTEGER, used INTEGER NOT NULL, content BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS rows_by_head ON rows (head, size) WHERE head IS NOT NULL
"""

Item = TypeVar("Item")


class Vault:
    """`folder` is a home's `user` folder. Nothing is written there until a recorded request has something to keep."""

    def __init__(self, folder: Path) -> None:
        self._path, self._key_path = folder / "vault.sqlite", folder / "vault.key"
        self._lock = threading.RLock()
        self._in_memory = Memory()
        self._key, self._swept = secrets.token_bytes(_KEY_BYTES), 0
        self._memory = sqlite3.connect(":memory:", check_same_thread=False)
        self._memory.executescript(_SCHEMA)
        self._disk = _open(self._path) if self._path.exists() else None

    def close(self) -> None:
        with self._lock:
            for database in filter(None, (self._memory, self._disk)):
                database.close()

    def scope(self, name: Iterable[str], *, record: bool) -> Scope:
        with self._lock:
            if (record or self._key_path.exists()) and (
                key := read_or_create(self._key_path, lambda: self._key)
            ) != self._key:
                self._key = key
                self._in_memory.clear()
            if len(self._key) != _KEY_BYTES:
                raise Fault(f"{self._key_path} is damaged; `splitveil forget` starts the vault afresh")
            self._disk = self._disk or (_open(self._path) if record else None)
            target = self._disk if record and self._disk else self._memory
            key = hashlib.blake2b(json.dumps(list(name)).encode(), key=self._key, digest_size=_KEY_BYTES).digest()
            scope = Scope(key, list(filter(None, (self._disk, self._memory))), target, self._lock, self._in_memory)
            with scope.transaction():
                self._sweep(target)
            return scope

    def _sweep(self, target: sqlite3.Connection) -> None:
        if self._swept != _today():
            for database in (target, self._memory):
                database.execute("DELETE FROM rows WHERE used < ?", (_today() - KEPT_DAYS,))
            self._swept = _today()


def clear_vault(folder: Path) -> None:
    """A new key also shuts a running node out of what it holds in memory."""
    write_private(folder / "vault.key", secrets.token_bytes(_KEY_BYTES))
    if (folder / "vault.sqlite").exists():
        with closing(_open(folder / "vault.sqlite")) as database:
            database.executescript("DELETE FROM rows; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


class Scope:
    """One scope's rows, as tables of JSON by text. Writing a row again keeps it from expiring."""

    def __init__(
        self,
        key: bytes,
        databases: list[sqlite3.Connection],
        target: sqlite3.Connection,
        lock: threading.RLock,
        memory: Memory,
    ) -> None:
        """A later one of the `databases` beats an earlier one."""
        self._hash = hashlib.blake2b(key=key, digest_size=16)
        self._key, self._databases, self._target, self._lock = key, databases, target, lock
        self.memory, self.shared = memory, memory.shared(key)
        self.stamp = _today(), target is not databases[-1]  # What was written under this need not be written again.
        self._current: dict[str, dict[str, Any]] = {}  # These rows of each table were read, and need no writing.

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Every `put` goes inside one."""
        try:
            with self._lock, self._target, self._databases[-1]:
                yield
        except sqlite3.Error as error:
            raise Fault(f"cannot write the vault: {error}") from None

    def digest(self, *texts: str, size: int = 16) -> bytes:
        state = self._hash.copy() if size == 16 else hashlib.blake2b(key=self._key, digest_size=size)
        state.update("\0".join(texts).encode(errors="surrogatepass"))
        return state.digest()

    def get(self, table: str, keys: Iterable[str]) -> dict[str, Any]:
        names, found, today = {self.digest(table, key): key for key in keys}, {}, _today()
        current = self._current.setdefault(table, {})
        for database in self._databases:
            for name, used, sealed in self._select("SELECT name, used, content FROM rows WHERE name", names, database):
                if used >= today - KEPT_DAYS:
                    key, nonce = names[name], sealed[:_NONCE_BYTES]
                    try:
                        found[key] = json.loads(self._cipher(table, key).decrypt(nonce, sealed[_NONCE_BYTES:], None))
                    except InvalidTag:
                        raise Fault("the vault is damaged; `splitveil forget` starts it afresh") from None
                    current[key] = found[key] if database is self._target and used == today else None
        return found

    def put(self, table: str, rows: Mapping[str, Any], *, searchable: bool = False) -> None:
        """A row that is as `get` gave it is written at most once a day, so do not change one in place."""
        current, today = self._current.pop(table, {}), _today()
        for key, value in rows.items():
            if current.get(key) != value:
                name, nonce = self.digest(table, key), secrets.token_bytes(_NONCE_BYTES)
                if self._target is not self._databases[-1]:
                    self._databases[-1].execute("DELETE FROM rows WHERE name = ?", (name,))
                index = (self.digest("head", table, key[:_HEAD], size=8), len(key)) if searchable else (None, None)
                sealed = nonce + self._cipher(table, key).encrypt(nonce, json.dumps(value).encode(), None)
                self._target.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", (name, *index, today, sealed))

    def search(self, table: str, texts: Collection[str]) -> dict[str, Any]:
        """The searchable rows whose keys occur anywhere in the texts."""
        openings, stretches, longest, found = set[str](), Stretches(), 0, dict[str, Any]()
        for text, start in _parts(texts):
            places = range(start, min(start + _PART, len(text)))
            openings.update(text[at : at + length] for length in range(1, _HEAD + 1) for at in places)
        for batch in batches(openings):
            heads = {self.digest("head", table, opening, size=8): opening for opening in batch}
            for database in self._databases:
                for head, size in self._select("SELECT DISTINCT head, size FROM rows WHERE head", heads, database):
                    stretches.add(heads[head], size)
                    longest = max(longest, size)
        for text, start in _parts(texts):
            candidates = stretches.within(text[start : start + _PART + longest])
            for keys in batches({key for at, key in candidates if at < _PART and key not in found}):
                found |= self.get(table, keys)
        return found

    def _select(self, query: str, wanted: Collection[bytes], database: sqlite3.Connection) -> list[Any]:
        values, rows = list(wanted), []
        try:
            for batch in (values[first : first + _BATCH] for first in range(0, len(values), _BATCH)):
                with self._lock:
                    rows += database.execute(f"{query} IN ({','.join('?' * len(batch))})", batch).fetchall()
        except sqlite3.Error as error:
            raise Fault(f"cannot read the vault: {error}") from None
        return rows

    def _cipher(self, table: str, key: str) -> AESGCM:
        return AESGCM(self.digest("content", table, key, size=_KEY_BYTES))


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Every scope waits while the vault is in use, so much work is done in parts, with a checkpoint before each."""
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        checkpoint()
        yield batch


def _parts(texts: Iterable[str]) -> Iterator[tuple[str, int]]:
    for text in texts:
        for start in range(0, len(text), _PART):
            checkpoint()
            yield text, start


def _open(path: Path) -> sqlite3.Connection:
    try:
        return open_database(path, _SCHEMA, FORMAT)
    except sqlite3.DatabaseError as error:
        raise BadInput(f"cannot open {path}: {error}; remove it to start the vault afresh") from None


def _today() -> int:
    return int(time.time() // 86_400)
