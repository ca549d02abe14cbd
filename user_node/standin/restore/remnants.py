"""Finding what is left of a stand-in that the model cut short or misspelt, and that was therefore not restored."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import combinations, pairwise

from wordfreq import zipf_frequency

from user_node.messages.spans import Span, gaps, overlapping
from user_node.pacing import cached_property
from user_node.standin.core.draft import Draft, State
from user_node.standin.kinds import DATES, WORDED, Kind
from user_node.standin.text.spelling import atoms, fold, joined

_PIECE = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"\d++(?:[ ().-]{1,2}\d++)++")
_IN_ADDRESS = re.compile(r"[\w.+-]*+@[\w.-]*+|[\w-]++\.example\b")
_ALWAYS_THERE = frozenset({"example", "http", "https"})
_SHORTEST, _ALIKE, _ALIKE_IN_PLACE = 4, 0.8, 0.7
_RARE, _RARE_WITH_A_CAPITAL, _EVERYDAY = 2.5, 4.3, 3.5  # on the Zipf scale


class _Drawn:
    """These are the pieces of one message's stand-ins."""

    def __init__(self, draft: Draft) -> None:
        self.words, self.codes = set[str](), set[str]()  # A code has a digit.
        self.whole_groups = set[str]()  # A number may be quoted by any run of its groups.
        self.neighbours = set[tuple[str, str]]()
        swaps = [(span, each.stand_in, each.kind) for span, each in draft.chosen.items() if each.kind not in DATES]
        for span, stand_in, kind in [*swaps, *((*name, Kind.PERSON) for name in draft.full_names())]:
            self._add(draft.at(span), stand_in, kind)

    def _add(self, real: str, stand_in: str, kind: Kind) -> None:
        # A stand-in may keep some of its value, such as "Street" or the start of a key.
        pieces = _PIECE.findall(fold(stand_in))
        drawn = set(pieces) - set(_PIECE.findall(fold(real))) - _ALWAYS_THERE
        if kind == Kind.NUMBER:
            drawn.add(joined(stand_in))
            self.whole_groups |= {"".join(pieces[a:b]) for a, b in combinations(range(len(pieces) + 1), 2)}
        if kind in WORDED:
            self.neighbours |= {pair for pair in pairwise(pieces) if drawn.issuperset(pair)}
        for piece in (each for each in drawn if len(each) >= _SHORTEST):
            (self.words if piece.isalpha() else self.codes).add(piece)


class Remnants:
    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts = drafts
        drawn = [draft.remember("drawn", partial(_Drawn, draft)) for draft in drafts]
        self._words = set[str]().union(*(each.words for each in drawn))
        self._codes = set[str]().union(*(each.codes for each in drawn))
        self._whole_groups = set[str]().union(*(each.whole_groups for each in drawn))
        self._neighbours = set[tuple[str, str]]().union(*(each.neighbours for each in drawn))

    def within(self, text: str, restored: Sequence[Span]) -> bool:
        """`text` is the model's own, decoded, and `restored` are its sorted spans that were known as stand-ins."""
        pieces = list(_PIECE.finditer(text))
        if any(self._is_half_a_name(one, two, restored) for one, two in pairwise(pieces)):
            return True
        runs = list(_NUMBER.finditer(text))
        grouped, addresses = ([Span(*each.span()) for each in found] for found in (runs, _IN_ADDRESS.finditer(text)))
        for found in (*runs, *pieces):
            place, key = Span(*found.span()), joined(found[0])
            touched = overlapping(restored, *place)
            rest = " ".join(text[slice(*gap)] for gap in gaps(place, touched))
            is_a_group = found.re is _PIECE and touched and overlapping(grouped, *place)
            may_be_damaged = joined(rest) or key.isdecimal()
            if (
                may_be_damaged
                and not (key.isalpha() or is_a_group)
                and self._is_like_a_code(key, found[0], bool(touched))
            ):
                return True
            is_placed = _adjoins(text, *place, restored) or bool(overlapping(addresses, *place))
            words = (rest[atom.start : atom.end] for atom in atoms(rest, humps=True))
            if any(self._is_like_a_word(word, is_placed) for word in words if word.isalpha()):
                return True
        return False

    def _is_half_a_name(self, one: re.Match[str], two: re.Match[str], restored: Sequence[Span]) -> bool:
        """Says whether one word of a name was restored, while the word beside it is only like the name's other."""
        known = [bool(overlapping(restored, *each.span())) for each in (one, two)]
        if known[0] == known[1] or two.start() - one.end() > 1:
            return False
        side = known.index(False)
        written, anchor = (one, two)[side][0], fold((one, two)[1 - side][0])
        word, meant = fold(written), [pair[side] for pair in self._neighbours if pair[1 - side] == anchor]
        is_cut = len(word) > 1 and written.istitle() and any(each.startswith(word) for each in meant)
        is_word = written.islower() and zipf_frequency(word, "en") > _RARE_WITH_A_CAPITAL
        return is_cut or (not is_word and bool(_close(word, meant, _ALIKE_IN_PLACE)))

    def _is_like_a_code(self, key: str, written: str, is_restored: bool) -> bool:
        if len(key) < _SHORTEST:
            return False
        if is_restored:
            # Some of its digits were taken for a part of a number, and the tool would get a wrong one.
            near = _close(key, self._codes, _ALIKE) if key not in self._whole_groups else []
            is_like = len(key) > _SHORTEST and any(len(code) - 3 <= len(key) <= len(code) + 1 for code in near)
        else:
            is_cut = any(code.startswith(key) or (len(key) > 5 and key in code) for code in self._codes)
            is_glued = any(len(code) > 5 and code in key for code in self._codes)
            is_like = is_cut or is_glued or (len(key) > 5 and bool(_close(key, self._codes, _ALIKE)))
        return is_like and not self._was_sent(written)

    def _is_like_a_word(self, written: str, is_placed: bool) -> bool:
        """A word `is_placed` in an e-mail address or beside a restored value, where even an everyday one is suspect."""
        if len(word := fold(written)) < _SHORTEST - is_placed:
            return False
        rare = _RARE_WITH_A_CAPITAL if written.istitle() else _EVERYDAY if word in self._words else _RARE
        if zipf_frequency(word, "en") >= rare + (1.2 if is_placed else 0) or self._was_sent(word):
            return False
        is_part = any(each.startswith(word) or (len(each) > _SHORTEST and each in word) for each in self._words)
        return is_part or bool(_close(word, self._words, _ALIKE_IN_PLACE if is_placed else _ALIKE))

    def _was_sent(self, written: str) -> bool:
        plain = fold(written)
        return plain in self._unswapped and bool(
            re.search(rf"(?<![^\W_]){re.escape(plain)}(?![^\W_])", self._unswapped)
        )

    @cached_property
    def _unswapped(self) -> str:
        sent = (draft for draft in self._drafts if draft.state != State.REPLY)
        return "\0".join(draft.remember("folded", partial(_folded, draft)) for draft in sent)


def _folded(draft: Draft) -> str:
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", "\0".join(draft.unswapped())))


def _close(text: str, known: Iterable[str], cutoff: float) -> list[str]:
    return get_close_matches(text, known, cutoff=cutoff)


def _adjoins(text: str, start: int, end: int, restored: Sequence[Span]) -> bool:
    """Says whether a word could be one name with a restored neighbour, as in `Kate Nunes` or `kate.nunes`."""
    joints = "._-" + " " * text[start].isupper()
    follows = start > 1 and text[start - 1] in joints and overlapping(restored, start - 2, start - 1)
    return bool(follows or (end < len(text) and text[end] in joints and overlapping(restored, end + 1, end + 2)))
