"""Writing the rows of the calls that a provider is serving."""

import time
from collections.abc import Callable, Sequence
from itertools import count

from google.protobuf.message import Message

from provider_node.log.database import Log, Row, row_of
from splitveil.errors import Fault
from splitveil.storage.limits import LOG
from splitveil.wire.transport import OverLimit


class CallLog:
    """Calling it logs a message. The call itself is entered by `open_call`, with its first message."""

    def __init__(self, log: Log, open_call: Callable[[], int]) -> None:
        self.log, self._open_call, self._sequence = log, open_call, count()
        self._call: int | None = None

    def __call__(self, direction: str, message: Message | str) -> None:
        note_together([(self, time.time(), direction, message)])

    def row(self, when: float, direction: str, message: Message | str) -> Row:
        self._call = self._call or self._open_call()
        return row_of(self._call, next(self._sequence), when, direction, message)

    def check_room(self) -> None:
        LOG.check(self.log.path.parent)

    def close(self) -> None:
        if self._call:
            self.log.end_call(self._call)


def note_together(entries: Sequence[tuple[CallLog, float, str, Message | str]]) -> None:
    """Logs messages of several calls in one write. Each comes after its call, its time and its direction."""
    try:
        if entries:
            entries[0][0].log.add_all([own.row(when, direction, message) for own, when, direction, message in entries])
    except OverLimit:
        raise
    except Fault as error:
        raise Fault(f"the provider does not serve unlogged, and {error}") from None
