"""The truth behind each request, by which the scorer lines the provider's log up with the user's text."""

import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from splitveil.storage.database import Pruned, Store
from splitveil.storage.limits import RECORDS
from user_node.messages.marks import Marked
from user_node.messages.spans import Span
from user_node.settings import ConversationSettings
from user_node.split.prompt import Placed
from user_node.text import Outgoing, Swap
from user_node.training.keys import TrainingConfig

FORMAT = 2
_SCHEMA = """
CREATE TABLE IF NOT EXISTS conversations (id INTEGER PRIMARY KEY, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, conversation INTEGER NOT NULL, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS requests (
    id INTEGER PRIMARY KEY, conversation INTEGER NOT NULL, turn INTEGER NOT NULL, digest BLOB NOT NULL,
    start INTEGER NOT NULL, tokens TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS times (conversation INTEGER NOT NULL, turn INTEGER NOT NULL, time REAL NOT NULL);
CREATE TABLE IF NOT EXISTS timed_since AS SELECT CAST(strftime('%s', 'now') AS REAL) AS time;
CREATE INDEX IF NOT EXISTS times_by_conversation ON times (conversation);
CREATE INDEX IF NOT EXISTS messages_by_conversation ON messages (conversation);
CREATE INDEX IF NOT EXISTS requests_by_conversation ON requests (conversation)
"""


class MessageEntry(BaseModel):
    turn: int
    role: str
    real: str  # as the user wrote it, without marks, or as the user was shown it
    sent: str
    tokens: list[Placed]
    swaps: list[Swap] = []
    marked: list[Span] = []


class ConversationEntry(BaseModel):
    settings: ConversationSettings
    model: str
    split: int
    key: str = ""
    recipe: TrainingConfig | None = None
    edition: str = ""  # of the plugin that held the scheme

    @property
    def scheme_settings(self) -> dict[str, Any]:
        """Gives each of the scheme's settings as it was in force, whether it was chosen or was the default."""
        chosen = {name: value for name, value in self.settings.settings.items() if not self.recipe or name != "batch"}
        return chosen | (self.recipe.setting if self.recipe else {})


class LedgerConversation(NamedTuple):
    id: int
    entry: ConversationEntry
    messages: list[MessageEntry]
    digests: dict[int, list[bytes]]  # of each turn's requests, in order
    times: dict[int, tuple[float, float]]  # when each turn began and ended, unless that was before `timed_since`


class RequestRow(NamedTuple):
    turn: int
    digest: bytes
    start: int  # the position of the first of the tokens
    tokens: list[int]


class Ledger(Store):
    def __init__(self, path: Path, node: Path | None = None) -> None:
        super().__init__(path, _SCHEMA, FORMAT)
        self._node = node or path.parent  # All of a node's users share its limit.
        self._turns: dict[int, int] = {}  # of each open conversation, the last that was let in

    def add_conversation(self, entry: ConversationEntry) -> int:
        """No prune takes it until `end_conversation`, or until this ledger is closed."""
        RECORDS.check(self._node)
        number = self._write("INSERT INTO conversations VALUES (NULL, ?)", entry.model_dump_json(), hold=True)
        self._turns[number] = 0
        return number

    def end_conversation(self, conversation: int) -> None:
        self._turns.pop(conversation, None)
        self.in_use.release(conversation)

    def add_message(self, conversation: int, entry: MessageEntry) -> None:
        """At the records' limit, a turn is refused at its first message. One that has begun is kept whole."""
        if self._turns.get(conversation, entry.turn) != entry.turn:
            RECORDS.check(self._node)
            self._turns[conversation] = entry.turn
        with self.together():
            self._write("INSERT INTO times VALUES (?, ?, ?)", conversation, entry.turn, time.time())
            self._write("INSERT INTO messages VALUES (NULL, ?, ?)", conversation, entry.model_dump_json())

    def add_requests(self, rows: Sequence[tuple[int, RequestRow]]) -> None:
        """Each row comes after its conversation."""
        self._append("requests", [(own, row.turn, row.digest, row.start, json.dumps(row.tokens)) for own, row in rows])

    def requests(self, conversation: int) -> Iterator[RequestRow]:
        query = "SELECT turn, digest, start, tokens FROM requests WHERE conversation = ? ORDER BY id"
        for turn, digest, start, tokens in self._database.execute(query, (conversation,)):
            yield RequestRow(turn, digest, start, json.loads(tokens))

    def timed_since(self) -> float:
        return float(self._database.execute("SELECT time FROM timed_since").fetchone()[0])

    def remove(self, conversation: int, before: float) -> None:
        statements = [f"DELETE FROM {table} WHERE conversation = ?" for table in ("messages", "requests", "times")]
        self._remove([*statements, "DELETE FROM conversations WHERE id = ?"], conversation, Pruned(before, 1))

    def __iter__(self) -> Iterator[LedgerConversation]:
        select = self._database.execute
        for number, entry in select("SELECT id, entry FROM conversations ORDER BY id").fetchall():
            rows = select("SELECT entry FROM messages WHERE conversation = ? ORDER BY id", (number,))
            messages = [MessageEntry.model_validate_json(row) for (row,) in rows]
            digests: dict[int, list[bytes]] = {}
            for turn, digest in select(
                "SELECT turn, digest FROM requests WHERE conversation = ? ORDER BY id", (number,)
            ):
                digests.setdefault(turn, []).append(digest)
            spans = select(
                "SELECT turn, min(time), max(time) FROM times WHERE conversation = ? GROUP BY turn", (number,)
            )
            times = {turn: (first, last) for turn, first, last in spans}
            yield LedgerConversation(number, ConversationEntry.model_validate_json(entry), messages, digests, times)


class ConversationLedger:
    """Writes one conversation's rows. Without a ledger, as under `--no-record`, it writes nothing."""

    def __init__(self, ledger: Ledger | None = None) -> None:
        self._ledger, self._id = ledger, 0
        self._next = RequestRow(0, b"", 0, [])

    def close(self) -> None:
        if self._ledger:
            self._ledger.end_conversation(self._id)

    def open_turn(self, entry: ConversationEntry, turn: int) -> None:
        self._next = RequestRow(turn, b"", 0, [])
        if self._ledger and not self._id:
            self._id = self._ledger.add_conversation(entry)

    def add_message(self, role: str, marked: Marked, outgoing: Outgoing, tokens: list[Placed]) -> None:
        if self._ledger:
            entry = MessageEntry(turn=self._next.turn, role=role, real=marked.text, sent=outgoing.text, tokens=[])
            # What is assigned is not validated, which would copy every token.
            entry.tokens, entry.swaps, entry.marked = tokens, list(outgoing.swaps), list(marked.secret)
            self._ledger.add_message(self._id, entry)

    def expect(self, start: int, tokens: list[int]) -> None:
        """Says which tokens the coming requests carry, the first of them at position `start`."""
        self._next = RequestRow(self._next.turn, b"", start, tokens)

    def row(self, digest: bytes) -> RequestRow:
        turn, _, start, tokens = self._next
        return RequestRow(turn, digest, start, tokens)

    def add_request(self, row: RequestRow) -> None:
        """This must be called before the request leaves, and again each time that it is sent again."""
        self.add_together([(self, row)])

    @staticmethod
    def add_together(rows: Sequence[tuple["ConversationLedger", RequestRow]]) -> None:
        """Adds a request of each of several conversations, in one write."""
        for ledger in {own._ledger for own, _ in rows if own._ledger}:
            ledger.add_requests([(own._id, row) for own, row in rows if own._ledger is ledger])
