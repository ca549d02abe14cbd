"""Finding known values in text, however they are written. Hiding and restoring both use it."""

import re
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from user_node.pacing import checkpoint
from user_node.standin.kinds import DATES, WORDED, Kind
from user_node.standin.text.spelling import (
    Atom,
    atoms,
    case_form,
    core,
    fold,
    folded_atoms,
    in_case,
    joined,
    pour_digits,
)

LONGEST_KEY = 120  # This bounds the work at each position.
SHORTEST_RUN = 6
HEAD = SHORTEST_RUN  # A text is indexed by so many of the letters and digits from each of its words on.
_WIDEST_GAP, _FEW_KEYS = 4, 200
_JOINS = frozenset({"", " ", ".", "_", "-", ". ", ", "})
_GOES_ON_BEFORE = re.compile(r"(?<=\d[.,:])|(?<=[^\W\d_])")
_GOES_ON_AFTER = re.compile(r"[.,:]\d")

Condition = Callable[[str, int, int], bool]
"""Given a text and a span of it, whether a value counts there."""


class Entry(NamedTuple):
    source: str
    kind: Kind
    target: str = ""
    only: Condition | None = None
    in_runs: bool = False  # Source and target are digits alone, of which any `SHORTEST_RUN` or more in a row count.

    def translate(self, written: str) -> str:
        """Gives the target, in the case and with the separators that the source was `written` in."""
        if written == self.source:
            return self.target
        target_digits = joined(self.target)
        if target_digits.isdecimal() and sum(map(str.isdecimal, written)) == len(joined(written)) == len(target_digits):
            same_groups = [*map(len, folded_atoms(self.source))] == [*map(len, folded_atoms(self.target))]
            return pour_digits(target_digits, written) if same_groups else self.target
        if self.kind in WORDED and (respelt := self._word_by_word(written)):
            return respelt
        if self.kind in WORDED and case_form(written) != case_form(self.source):
            return in_case(self.target, case_form(written))
        return self.target

    def is_respelt_as(self, written: str) -> bool:
        """Whether text with the same letters and digits, but other separators, is this value."""
        key, gaps = joined(written), set(re.findall(r"[\W_]+", written))
        if self.kind in DATES:
            return folded_atoms(written) == folded_atoms(self.source) and not gaps & {":"}
        if self.kind in WORDED:
            return (len(key) >= 6 and not gaps) or (len(key) >= 4 and bool(self._word_by_word(written)))
        if len(key) >= 6:
            return not any(set(gap) & set('*`"|') for gap in gaps)
        return len(key) >= 4 and gaps <= {",", " ", "-"} and "." not in self.source

    def _word_by_word(self, written: str) -> str | None:
        """Gives the target's words, joined and cased as the source's are in `written`, as in `j.doe` or `JaneDoe`."""
        sources, targets = self.source.split(), self.target.split()
        letters = [at for at, character in enumerate(written) if character.isalnum()]
        ends = list(accumulate(sum(map(str.isalnum, word)) for word in sources))
        is_aligned = len(sources) == len(targets) > 1 and ends[-1] == len(letters) and all(map(joined, sources))
        if not is_aligned or core(written) != slice(0, len(written)):
            return None
        words = [(letters[first], letters[last - 1] + 1) for first, last in pairwise([0, *ends])]
        joins = [written[end:start] for (_, end), (start, _) in pairwise(words)]
        if not _JOINS.issuperset(joins) or any(" " in written[start:end] for start, end in words):
            return None
        result = ""
        for (start, end), source, target, join in zip(words, sources, targets, [*joins, ""], strict=True):
            form, target = case_form(written[start:end]), target[core(target)]
            target = target if " " in written else "".join(filter(str.isalnum, target))
            result += (target if form == case_form(source) else in_case(target, form)) + join
        return result


class Match(NamedTuple):
    start: int
    end: int
    entry: Entry


class _Table:
    """The first entry under a name stands, unless it holds only under a condition and a later one always does."""

    def __init__(self) -> None:
        self.always: dict[str, Entry] = {}
        self.conditional: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        (self.conditional if entry.only else self.always).setdefault(name, entry)

    def absorb(self, other: "_Table") -> None:
        for own, others in (self.always, other.always), (self.conditional, other.conditional):
            own.update(others | {name: own[name] for name in own.keys() & others.keys()})

    def get(self, name: str) -> Entry | None:
        return self.always.get(name) or self.conditional.get(name)


class PhraseMatcher:
    def __init__(self, *, inside_numbers: bool = False) -> None:
        """With `inside_numbers`, a match may be one that `is_inside_a_number`."""
        self._inside_numbers = inside_numbers
        self._exact, self._spelt, self._joined = _Table(), _Table(), _Table()
        self._runs: dict[str, tuple[Entry, ...]] = {}  # A card has 66 runs, so it is kept only under the 11 shortest.
        self._in_runs: set[Entry] = set()
        self._keys: dict[str, None] = {}
        self._sorted: list[str] = []  # These keys tell what may still grow into a value.
        self.heads: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._keys)

    def add(self, entry: Entry) -> None:
        if entry.in_runs:
            self._add_runs(entry)
            return
        key = joined(entry.source)
        self._keys[key] = None
        self.heads.add(key[:HEAD])
        self._exact.add(entry.source, entry)
        self._spelt.add(_spelling(entry.source), entry)
        self._joined.add(key, entry)

    def absorb(self, other: "PhraseMatcher") -> None:
        """This is a quicker way to add each of the other's entries."""
        if other:
            self._keys |= other._keys
            self.heads |= other.heads
            for own, others in (self._exact, other._exact), (self._spelt, other._spelt), (self._joined, other._joined):
                own.absorb(others)
            self._in_runs |= other._in_runs
            both = self._runs.keys() & other._runs.keys()
            self._runs.update(
                other._runs | {run: tuple(dict.fromkeys(self._runs[run] + other._runs[run])) for run in both}
            )

    def shared_with(self, other: "PhraseMatcher") -> Iterator[tuple[Entry, Entry]]:
        """Gives each of its entries that differs from the other's for the same source, and that one."""
        for entries in other._exact.always, other._exact.conditional:
            for known in self._exact.always, self._exact.conditional:
                shared = known.keys() & entries.keys()
                yield from ((known[name], entries[name]) for name in shared if known[name] != entries[name])

    def exact(self, written: str) -> Entry | None:
        return self._exact.get(written)

    def get(self, written: str) -> Entry | None:
        if entry := self._exact.get(written) or self._spelt.get(_spelling(written)):
            return entry
        entry = self._joined.get(key := joined(written)) or next(self.runs(key), None)
        return entry if entry and entry.is_respelt_as(written) else None

    def runs(self, digits: str) -> Iterator[Entry]:
        """Gives an entry for each number that has these digits in a row."""
        for number in min(
            (self._runs.get(each, ()) for each in (digits[:SHORTEST_RUN], digits[-SHORTEST_RUN:])), key=len
        ):
            if (at := number.source.find(digits)) >= 0:
                yield Entry(digits, number.kind, number.target[at : at + len(digits)], number.only)

    def scan(
        self, text: str, start: int, end: int, *, humps: bool = False, more_to_come: bool = False
    ) -> tuple[list[Match], int]:
        """Gives the longest matches from left to right, and the position up to which later text cannot change them."""
        found = list(atoms(text, start, end, humps=humps)) if self else []
        matches: list[Match] = []
        self._sort()
        for index, atom in enumerate(found):
            if not index % 1000:
                checkpoint()
            if matches and atom.start < matches[-1].end:
                continue
            match, may_grow = self._longest(text, atom.start, map(found.__getitem__, range(index, len(found))))
            if more_to_come and may_grow and end - found[-1].end <= _WIDEST_GAP:
                return matches, atom.start
            if match:
                matches.append(match)
        return matches, end

    def scan_at(self, text: str, starts: Iterable[int], end: int) -> list[Match]:
        """Gives what `scan` would with `humps`, if no match begins but at these words."""
        matches: list[Match] = []
        self._sort()
        for start in starts:
            if not matches or start >= matches[-1].end:
                match, _ = self._longest(text, start, atoms(text, start, end, humps=True))
                matches += [match] if match else []
        return matches

    def _add_runs(self, entry: Entry) -> None:
        if entry not in self._in_runs:
            self._in_runs.add(entry)
            for run in shortest_runs(entry.source):
                self._runs[run] = (*self._runs.get(run, ()), entry)
                self._keys[run] = None
                self.heads.add(run)

    def _may_grow(self, key: str) -> bool:
        after = bisect_right(self._sorted, key)
        if after < len(self._sorted) and self._sorted[after].startswith(key):
            return len(key) < LONGEST_KEY
        numbers = self._runs.get(key[-SHORTEST_RUN:])
        return numbers is not None and any(key in each.source[:-1] for each in numbers)

    def _sort(self) -> None:
        fresh = list(islice(reversed(self._keys), len(self._keys) - len(self._sorted)))
        if len(fresh) > _FEW_KEYS:
            self._sorted = sorted(self._sorted + fresh)
        else:
            for key in fresh:
                insort(self._sorted, key)

    def _longest(self, text: str, start: int, following: Iterable[Atom]) -> tuple[Match | None, bool]:
        key, best, end = "", None, start
        for atom in following:
            if atom.start - end > _WIDEST_GAP:
                return best, False
            key, end = key + atom.folded, atom.end
            match = self._match(text, start, end, key)
            if not match and len(atom.folded) > 3 and text[end - 1] == "s":
                match = self._match(text, start, end - 1, key[:-1])
            best = match or best
            if not self._may_grow(key):
                return best, False
        return best, True

    def _match(self, text: str, start: int, end: int, key: str) -> Match | None:
        entry = self.get(text[start:end]) if key in self._keys or key[:SHORTEST_RUN] in self._runs else None
        if not entry or (entry.only and not entry.only(text, start, end)):
            return None
        return Match(start, end, entry) if self._inside_numbers or not is_inside_a_number(text, start, end) else None


def is_inside_a_number(text: str, start: int, end: int) -> bool:
    """Says whether these are a few digits of something longer, as in 1,250 or A4."""
    key = joined(text[start:end])
    is_short_number = key.isdecimal() and len(key) < 4
    return is_short_number and bool(_GOES_ON_BEFORE.match(text, start) or _GOES_ON_AFTER.match(text, end))


def shortest_runs(digits: str) -> list[str]:
    return list({digits[at : at + SHORTEST_RUN]: None for at in range(len(digits) - SHORTEST_RUN + 1)})


def _spelling(text: str) -> str:
    return " ".join(fold(text).split())
