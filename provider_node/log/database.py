"""The log is an SQLite file that holds every message that the provider received or sent."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import Message

from provider_node.log.methods import CallKind, Method, find_method
from splitveil.errors import BadInput
from splitveil.storage.database import Pruned, Store

FORMAT = 2
CHECKPOINT_SECONDS, MOST_WAL_PAGES = 0.25, 8192
HEADERS_AT_ONCE = 4096
_SCHEMA = """
CREATE TABLE IF NOT EXISTS models (fingerprint TEXT PRIMARY KEY, source TEXT NOT NULL, dtype TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS calls (
    call INTEGER PRIMARY KEY, method TEXT NOT NULL, client TEXT NOT NULL, certificate TEXT NOT NULL,
    model TEXT NOT NULL, split INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY, call INTEGER NOT NULL, sequence INTEGER NOT NULL, time REAL NOT NULL,
    direction TEXT NOT NULL, body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS messages_by_call ON messages (call)
"""


class Call(NamedTuple):
    call: int
    method: str
    client: str  # the name in its certificate
    certificate: str  # SHA-256
    model: str
    split: int

    @property
    def rpc(self) -> Method:
        return find_method(self.method)


@dataclass(frozen=True)
class LogRow:
    call: Call
    sequence: int
    time: float
    direction: str  # request, reply, round, dealer, or failure, whose body is the status as text
    body: bytes

    def message(self) -> Any:
        return self.call.rpc.message_type(self.direction).FromString(self.body)


class Header(NamedTuple):
    call: Call
    id: int
    sequence: int
    time: float
    direction: str
    size: int  # of the body


Row = tuple[int, int, float, str, bytes]


def row_of(call: int, sequence: int, when: float, direction: str, message: Message | str) -> Row:
    body = message.encode() if isinstance(message, str) else message.SerializeToString()
    return call, sequence, when, direction, body


class Log(Store):
    def __init__(self, path: Path, read_only: bool = False) -> None:
        if read_only and not path.is_file():
            raise BadInput(f"there is no log at {path}")
        super().__init__(path, _SCHEMA, FORMAT, read_only)

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        """A thread moves the write-ahead log into the file. Otherwise a step would do so, and wait for the disk."""

        def keep_up() -> None:
            with closing(sqlite3.connect(self.path)) as own:
                while not stopped.wait(CHECKPOINT_SECONDS):
                    with suppress(sqlite3.Error):  # The next write reports a full disk.
                        own.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

        self._pragma(f"wal_autocheckpoint = {MOST_WAL_PAGES}")
        stopped, thread = threading.Event(), threading.Thread(target=keep_up, name="checkpoints", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def add_model(self, fingerprint: str, source: str, dtype: str) -> None:
        self._write("INSERT OR REPLACE INTO models VALUES (?, ?, ?)", fingerprint, source, dtype)

    def open_call(self, method: str, client: str, certificate: str, model: str, split: int) -> int:
        """Begin a call, and return its number. No prune takes it until `end_call`, or until this log is closed."""
        values = method, client, certificate, model, split
        return self._write("INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?)", *values, hold=True)

    def end_call(self, call: int) -> None:
        self.in_use.release(call)

    def add(self, call: int, sequence: int, direction: str, message: Message | str) -> None:
        self.add_all([row_of(call, sequence, time.time(), direction, message)])

    def add_all(self, rows: Sequence[Row]) -> None:
        self._append("messages", rows)

    def models(self) -> dict[str, tuple[str, str]]:
        """Map each model's fingerprint to its source and dtype."""
        return {row[0]: row[1:] for row in self._database.execute("SELECT * FROM models")}

    def calls(self, kind: CallKind | None = None, model: str | None = None) -> list[Call]:
        """The calls come oldest first. `kind` and `model`, a fingerprint, each narrow the list."""
        calls = (Call(*row) for row in self._database.execute("SELECT * FROM calls ORDER BY call").fetchall())
        return [call for call in calls if model in (None, call.model) and (kind is None or call.rpc.kind is kind)]

    def records(self, call: Call) -> list[LogRow]:
        return list(self.rows(call))

    def rows(self, call: Call, without: str = "") -> Iterator[LogRow]:
        """These are read one at a time, as a sealed call may hold gigabytes. `without` is a direction to skip."""
        query = "SELECT sequence, time, direction, body FROM messages WHERE call = ? AND direction != ? ORDER BY id"
        return (LogRow(call, *row) for row in self._database.execute(query, (call.call, without)))

    def requests(self, call: Call) -> Iterator[bytes]:
        query = "SELECT body FROM messages WHERE call = ? AND direction = 'request' ORDER BY id"
        return (body for (body,) in self._database.execute(query, (call.call,)))

    def headers(self, after: int = 0, call: int | None = None) -> Iterator[Header]:
        """These are the messages that follow the one with the id `after`. Their bodies are not read."""
        own = "" if call is None else "AND call = :call"
        query = f"SELECT call, id, sequence, time, direction, length(body) FROM messages WHERE id > :after {own}"
        page = f"{query} ORDER BY id LIMIT {HEADERS_AT_ONCE}"  # A read that lasted would hold up the checkpoints.
        while rows := self._database.execute(page, {"after": after, "call": call}).fetchall():
            numbers, after = json.dumps([*{row[0] for row in rows}]), rows[-1][1]
            found = self._database.execute("SELECT calls.* FROM json_each(?) JOIN calls ON call = value", (numbers,))
            calls = {row[0]: Call(*row) for row in found}
            yield from (Header(calls[number], *rest) for number, *rest in rows if number in calls)

    def body(self, header: Header) -> bytes | None:
        """None says that a prune has taken it. Its id may since have gone to another message."""
        query = "SELECT body FROM messages WHERE id = ? AND time = ?"
        return next((body for (body,) in self._database.execute(query, (header.id, header.time)).fetchall()), None)

    def last_used(self, call: Call) -> float | None:
        """A failure may only say that an idle call was closed, so it counts where there is nothing else."""
        query = "SELECT time FROM messages WHERE call = ? ORDER BY direction = 'failure', id DESC LIMIT 1"
        return next((float(time) for (time,) in self._database.execute(query, (call.call,)).fetchall()), None)

    def remove(self, call: Call, before: float) -> None:
        talk = self.has_conversation(call)
        training = not talk and call.rpc.training
        statements = [f"DELETE FROM {table} WHERE call = ?" for table in ("messages", "calls")]
        self._remove(statements, call.call, Pruned(before, talk, training))

    def was_answered(self, call: Call) -> bool:
        query = "SELECT 1 FROM messages WHERE call = ? AND direction = 'reply' LIMIT 1"
        return self._database.execute(query, (call.call,)).fetchone() is not None

    def has_conversation(self, call: Call) -> bool:
        """A stateless call is part of a conversation if it was answered with a token, and else is training."""
        if call.rpc.kind is not CallKind.STATELESS:
            return call.rpc.conversation
        query = "SELECT body FROM messages WHERE call = ? AND direction = 'reply' AND length(body) < 16"
        bodies = self._database.execute(query, (call.call,)).fetchall()
        return any(call.rpc.reply.FromString(body).HasField("token") for (body,) in bodies)

    def __iter__(self) -> Iterator[LogRow]:
        query = "SELECT calls.*, sequence, time, direction, body FROM messages JOIN calls USING (call) ORDER BY id"
        for row in self._database.execute(query):
            yield LogRow(Call(*row[:6]), *row[6:])
