"""The values that a scope has hidden, with their stand-ins, as one request reads and adds to them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from user_node.pacing import paced
from user_node.standin.core.draft import Draft, State
from user_node.standin.core.generator import marks_of
from user_node.standin.core.parts import pairs_in
from user_node.standin.core.pseudonymizer import Detector, Elsewhere, Pseudonymizer
from user_node.standin.core.watchlist import RUNS, Watched
from user_node.standin.kinds import DATES, Kind
from user_node.standin.scope.vault import Scope, batches
from user_node.standin.text.matcher import Entry, shortest_runs
from user_node.standin.text.spelling import joined

_SIGNS = re.compile(r"[\W_]+")
# A number is kept under each of its shortest runs too. Many cards begin alike, and such a row must not grow with them.
_MOST_IN_A_ROW = 8
_CHARACTERS_A_ROW = 10  # Searching so many takes about as long as reading a row.

_Item = Watched | Entry


class Values(Elsewhere):
    def __init__(self, scope: Scope, detector: Detector, searched: Mapping[Draft, int]) -> None:
        """`searched` has the drafts that hold none of the values which the scope had at some count."""
        self._scope, self._detector, self._searched = scope, detector, searched
        self.count = scope.shared.count

    def recall(self, pseudonymizer: Pseudonymizer) -> None:
        """Only values that occur in the request, or that were added while the node has run, can be read."""
        # A request that comes while the detectors read this one must already hide what this one marks.
        self.add(pseudonymizer.watchlist.lasting)
        unsettled = [draft for draft in pseudonymizer.drafts if draft.state >= State.SEEN]
        if known := [draft for draft in unsettled if draft in self._searched]:
            news = self._news(pseudonymizer, min(self._searched[draft] for draft in known))
            if news is not None and _CHARACTERS_A_ROW * len(news) < sum(len(draft.text) for draft in known):
                self._watch(pseudonymizer, self._scope.get("values", news))
                unsettled = [draft for draft in unsettled if draft not in self._searched]
        texts = {text for draft in unsettled for text in (draft.text, draft.message.text)}
        # A value without a letter or a digit is kept under its own characters.
        signs = {run for text in texts for run in _SIGNS.findall(text)}
        self._watch(pseudonymizer, self._scope.search("values", {*map(joined, texts), *signs}))

    def catch_up(self, pseudonymizer: Pseudonymizer) -> None:
        if self._scope.shared.count > self.count:
            self._watch(pseudonymizer, self._scope.get("values", self._news(pseudonymizer, self.count) or ()))

    def has_marked(self, value: str) -> bool:
        rows = self._scope.get("values", [_key(value)]).values()
        return any(marked for row in rows for *_, marked in row["watched"])

    def has_stand_in(self, day: date) -> bool:
        return self.are_taken([joined(day.isoformat())])

    def are_taken(self, marks: list[str]) -> bool:
        return bool(self._scope.get("taken", marks))

    def keep(self, pseudonymizer: Pseudonymizer, drafts: Iterable[Draft]) -> None:
        """Adds what the request has drawn, and the values of these drafts, which would otherwise expire."""
        watched, pairs = dict(pseudonymizer.watchlist.lasting), dict(pseudonymizer.substitutes.lasting)
        marks = set[str]()
        for draft in drafts:
            earlier = pseudonymizer.earlier(draft)
            for item, marked in (*earlier.marked.lasting.items(), *earlier.detected.lasting.items()):
                watched[item] = marked or watched.get(item, False)
            pairs |= earlier.substitutes(pseudonymizer.calendar).lasting
            marks |= _marks(draft, pseudonymizer.calendar.day_first)
        for batch in batches(marks):
            with self._scope.transaction():
                self._scope.put("taken", dict.fromkeys(batch, 1))
        self.add(watched, pairs)

    def add(self, watched: Mapping[Watched, bool], pairs: Iterable[Entry] = ()) -> None:
        """Each of the `watched` says whether it comes from a marked value."""
        added = defaultdict[str, list[_Item]](list)
        items: list[_Item] = [*watched, *pairs]
        for item in paced(items):
            for key in {_key(item[0]), *(shortest_runs(item[0]) if _is_in_runs(item) else ())} - {""}:
                added[key].append(item)
        crowded_out = [
            each for keys in batches(added) for each in self._write({key: added[key] for key in keys}, watched)
        ]
        if runs := [(run, item) for key, item in paced(crowded_out) for run in _runs_from(key, item)]:
            more: dict[Watched, bool] = {}
            for run, item in runs:
                if isinstance(run, Watched) and isinstance(item, Watched):
                    more[run] = watched[item] or more.get(run, False)
            self.add(more, [run for run, _ in runs if isinstance(run, Entry)])

    def _write(self, added: Mapping[str, list[_Item]], marked: Mapping[Watched, bool]) -> list[tuple[str, _Item]]:
        """Gives each number for which the row of one of its runs had no room, with that run."""
        crowded_out, news = [], []
        with self._scope.transaction():
            old = self._scope.get("values", added)
            rows = {key: {part: list(old.get(key, {}).get(part, ())) for part in ("watched", "pairs")} for key in added}
            for key, item in ((name, each) for name, items in added.items() for each in items):
                part, stored = _stored(item, marked)
                # Only the first pair for a value counts.
                if stored in (held := rows[key][part]) or (part == "pairs" and _has_source(held, stored)):
                    continue
                if _is_in_runs(item) and key != item[0] and len(held) >= _MOST_IN_A_ROW:
                    crowded_out.append((key, item))
                else:
                    held.append(stored)
                    news.append(item)
            self._scope.put("values", rows, searchable=True)
        self._scope.shared.announce(item for item in news if isinstance(item, Watched))
        return crowded_out

    def _news(self, pseudonymizer: Pseudonymizer, count: int) -> set[str] | None:
        """Gives the keys of the values that were added since this count, but for those that the request has itself."""
        if (added := self._scope.shared.added_since(count)) is None:
            return None
        news = set(added).difference(pseudonymizer.watchlist.lasting)
        # A reply's values come without their stand-ins.
        sent = (draft for draft in pseudonymizer.drafts if State.REPLY < draft.state < State.NEW)
        for earlier in map(pseudonymizer.earlier, sent):
            news.difference_update(earlier.marked.lasting, earlier.detected.lasting)
        return {_key(item.text) for item in news}

    def _watch(self, pseudonymizer: Pseudonymizer, rows: Mapping[str, Any]) -> None:
        watched = [each for row in rows.values() for each in row["watched"]]
        # The first entry for a value stands, and a marked value is hidden in more places than a detected one.
        for text, kind, only, marked in paced(sorted(watched, key=lambda each: not each[3])):
            if marked or not self._detector.is_allowed(text):
                pseudonymizer.watchlist.watch(Watched(text, Kind(kind), only), marked=marked)
        for row in paced(list(rows.values())):
            for real, kind, stand_in, *in_runs in row["pairs"]:
                pseudonymizer.substitutes.known.add(Entry(real, Kind(kind), stand_in, in_runs=bool(in_runs)))


def _key(value: str) -> str:
    return joined(value) or value


def _is_in_runs(item: _Item) -> bool:
    return item.in_runs if isinstance(item, Entry) else item.only == RUNS


def _stored(item: _Item, marked: Mapping[Watched, bool]) -> tuple[str, list[Any]]:
    if isinstance(item, Watched):
        return "watched", [*item, marked[item]]
    return "pairs", [item.source, item.kind, item.target, *[RUNS] * item.in_runs]


def _has_source(pairs: list[list[Any]], pair: list[Any]) -> bool:
    return any(each[0] == pair[0] and each[3:] == pair[3:] for each in pairs)


def _runs_from(head: str, number: _Item) -> Iterator[_Item]:
    """Gives each of a number's runs that begins with these digits, as a value of its own."""
    digits = number[0]
    for start in (at for at in range(len(digits)) if digits.startswith(head, at)):
        for end in range(start + len(head), len(digits) + 1):
            if isinstance(number, Watched):
                yield Watched(digits[start:end], number.kind, "no quantity")
            else:
                yield Entry(digits[start:end], number.kind, number.target[start:end])


def _marks(draft: Draft, day_first: bool) -> set[str]:
    marks = set[str]()
    for choice in paced(draft.choices() if draft.state != State.REPLY else ()):
        marks |= marks_of(choice.stand_in)
        # Among a date's spellings is the one by which a reply's dates are looked up.
        pairs = pairs_in(choice.stand_in, choice.stand_in, choice.kind, day_first) if choice.kind in DATES else ()
        marks |= {joined(pair.target) for pair in pairs if pair.target[4:5] == "-" and pair.kind != Kind.NUMBER}
    return marks
