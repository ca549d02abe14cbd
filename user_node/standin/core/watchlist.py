"""Finding the later mentions of hidden values in a text."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from user_node.pacing import cached_property
from user_node.standin.core.mentions import CONDITIONS, LITERAL
from user_node.standin.core.networks import Network, as_network, networks_in
from user_node.standin.core.parts import RUNS
from user_node.standin.kinds import DATES, Kind
from user_node.standin.text.dates import find_dates
from user_node.standin.text.matcher import Entry, Matcher, longest
from user_node.standin.text.numbers import SHORTEST_LONG, Runs
from user_node.standin.text.spelling import core, joined, stands_apart

_DIGITS, _DIGITS_BACKWARDS = re.compile(r"\d{0,40}"), re.compile(r"\d{0,40}\+?")


class Mention(NamedTuple):
    start: int
    end: int
    entry: Entry


class Watchlist:
    def __init__(self, keyed: Iterable[tuple[str, Entry]]) -> None:
        """Each entry comes with its `joined` source."""
        self._runs, self._days, self._signs, phrases = Runs(), dict[str, Entry](), list[Entry](), []
        # Where two entries fit, a marked value's stands, since its stand-in has the guarantee.
        for key, entry in sorted(keyed, key=lambda each: not each[1].marked):
            if entry.only == RUNS:
                self._runs.add(entry)
            elif not key:
                self._signs.append(entry)
            elif entry.kind in DATES and re.fullmatch(r"(?:\d{4}|-)-\d\d-\d\d", entry.source):
                self._days.setdefault(entry.source, entry)
            else:
                phrases.append((key, entry))
        self._matcher = Matcher(phrases)
        self._codes = [entry for _, entry in phrases if entry.kind == Kind.CODE and not entry.marked]

    def find(self, text: str) -> list[Mention]:
        found = [
            mention
            for start, end, entries in self._matcher.hits(text)
            for entry in dict.fromkeys(entries)
            if (mention := _mention(text, start, end, entry))
        ]
        found += (Mention(*run) for run in self._runs.within(text))
        for entry in self._signs:
            found += (Mention(*each.span(), entry) for each in re.finditer(re.escape(entry.source), text))
        found += [*self._dates_in(text), *self._networks_in(text)]
        return longest(each for each in found if CONDITIONS.get(each.entry.only, lambda *_: True)(text, *each[:2]))

    def _dates_in(self, text: str) -> Iterator[Mention]:
        for written in find_dates(text) if self._days else ():
            days = written.days()
            for entry in filter(None, map(self._days.get, days)):
                # Digits that could be read both ways may be another day.
                if entry.marked or len(days) == 1 or text[written.start : written.end] == entry.source:
                    yield Mention(written.start, written.end, entry)

    def _networks_in(self, text: str) -> Iterator[Mention]:
        """The detectors take a network for everybody's, but it must move with its hosts."""
        for written, network in networks_in(text) if self._codes and re.search(r"[\d:]/\d", text) else ():
            if "/" in written[0] and any(map(network.overlaps, self._hosts)):
                yield Mention(*written.span(), Entry(written[0], Kind.CODE, is_part=True))

    @cached_property
    def _hosts(self) -> list[Network]:
        return [host for entry in self._codes if (host := as_network(entry.source))]


def keyed(entries: Iterable[Entry]) -> list[tuple[str, Entry]]:
    return [(joined(each.source), each) for each in dict.fromkeys(entries)]


def _mention(text: str, start: int, end: int, entry: Entry) -> Mention | None:
    if entry.only == LITERAL:
        start -= core(entry.source).start
        return Mention(start, start + len(entry.source), entry) if text.startswith(entry.source, start) else None
    if stands_apart(text, start, end):
        return Mention(start, end, entry) if entry.is_spelt_as(text[start:end]) else None
    if (
        entry.kind != Kind.NUMBER
        or len(joined(entry.source)) <= SHORTEST_LONG
        or not entry.is_spelt_as(text[start:end])
    ):
        return None
    # The digits around it go with it, since a stand-in inside a longer number is not restored.
    before, after = _DIGITS_BACKWARDS.match(text[max(0, start - 41) : start][::-1]), _DIGITS.match(text, end)
    assert before and after
    return Mention(start - before.end(), after.end(), entry)
