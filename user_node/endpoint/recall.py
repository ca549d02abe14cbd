"""Knowing a conversation again by its messages, since the API gives it no name."""

import hashlib
import re
import secrets
import threading
from collections.abc import MutableMapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from cachetools import TTLCache

from user_node.carrier import Spoken, Written
from user_node.draws import Draws
from user_node.marks import Marked, Span

SECONDS, CHARACTERS, LEAST_CHARACTERS = 24 * 3600, 32 << 20, 4096
NAME_PREFIX, NAME_BYTES = "openai-", 6


class Point(NamedTuple):
    """Where a conversation once stood. The same messages under the same draws get the same stand-ins."""

    name: str
    draws: Draws
    history: tuple[Spoken, ...] = ()


class Recall:
    def __init__(self, characters: int = CHARACTERS) -> None:
        self._points: MutableMapping[bytes, Point] = TTLCache(
            characters, SECONDS, getsizeof=lambda point: min(_size(point), characters)
        )
        self._lock = threading.Lock()

    def find(self, user: str, messages: Sequence[Written]) -> tuple[bytes, Point]:
        """The latest reply of ours that the messages lead up to, or else a fresh start."""
        keys = keys_of(user, messages)
        with self._lock:
            for key, message in zip(reversed(keys), reversed(messages), strict=True):
                if message.role == "assistant" and (point := self._points.get(key)):
                    return key, point
            # Remembered, since a retry with a second draw would show the provider which spans are fake.
            point = self._points.get(keys[-1]) or Point(NAME_PREFIX + secrets.token_hex(NAME_BYTES), Draws.fresh())
            self._points[keys[-1]] = point
            return keys[-1], point

    def add(self, user: str, messages: Sequence[Written], point: Point) -> bytes:
        """`messages` end with the reply as the client got it."""
        key = keys_of(user, messages)[-1]
        with self._lock:
            self._points[key] = point
        return key

    def guarded(self, message: Written) -> Written:
        """A reply of ours in history that matches nothing, with the values that were restored in it marked.

        The message that marked them may have been dropped, and the detectors may not find them.
        """
        text = message.marked.text.strip()
        if message.role != "assistant" or not text:
            return message
        with self._lock:
            replies = [point.history[-1] for point in self._points.values() if point.history]
        for _, real, sent, _ in replies:
            if real.text != sent.text and real.text.strip() and _one_starts_the_other(real.text.strip(), text):
                shift = message.marked.text.index(text) - real.text.index(real.text.strip())
                spans = [Span(max(start + shift, 0), end + shift) for start, end in _restored(real.text, sent.text)]
                size = len(message.marked.text)
                secret = tuple(Span(start, min(end, size)) for start, end in spans if start < size)
                message = message._replace(
                    marked=Marked(message.marked.text, _joined([*message.marked.secret, *secret]))
                )
        return message


def keys_of(user: str, messages: Sequence[Written]) -> list[bytes]:
    """One for the history up to each message. Clients often trim a reply before they keep it."""
    parts = (repr((role, marked.text.strip() if role == "assistant" else marked)) for role, marked in messages)
    chained = accumulate(parts, lambda key, part: hashlib.sha256(key + part.encode()).digest(), initial=user.encode())
    return list(chained)[1:]


def _size(point: Point) -> int:
    return LEAST_CHARACTERS + sum(len(each.marked.text) + len(each.outgoing.text) for each in point.history)


def _one_starts_the_other(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _restored(real: str, sent: str) -> list[Span]:
    reals, sents = re.findall(r"\w+|\W", real), re.findall(r"\w+|\W", sent)
    at = list(accumulate(map(len, reals), initial=0))
    changes = SequenceMatcher(None, reals, sents, autojunk=False).get_opcodes()
    return [Span(at[start], at[end]) for action, start, end, *_ in changes if action != "equal" and start < end]


def _joined(spans: list[Span]) -> tuple[Span, ...]:
    """The parts of a name or number differ one by one, with a separator between them."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start <= joined[-1].end + 1:
            joined[-1] = Span(joined[-1].start, max(span.end, joined[-1].end))
        else:
            joined.append(span)
    return tuple(joined)
