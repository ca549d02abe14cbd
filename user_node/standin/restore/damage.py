"""Finding what the model made out of a stand-in, and what was therefore not restored."""

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from os.path import commonprefix

from user_node.standin.core.generator import COINED
from user_node.standin.core.networks import as_network, networks_in
from user_node.standin.kinds import WORDED
from user_node.standin.restore.originals import Originals
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.numbers import NUMBER
from user_node.standin.text.spelling import joined

_TOKEN = re.compile(r"[^\W_]{6,}|[^\W_]++(?:[_.-][^\W_]++)++")
_END, _FEWEST_DIGITS = 3, 7
_ALIKE, FEW_STAND_INS = 0.7, 100  # Among so few, about one unknown word in 2,000 is that like one of them by chance.


class Damage:
    def __init__(self, originals: Originals) -> None:
        self._by_ends = defaultdict[str, set[str]](set)
        self.count = 0
        sent = (each.entry.source for _, each in originals.keyed)
        self._networks = {network for each in sent if "/" in each and (network := as_network(each))}
        for key, (entry, space, _, _) in dict(originals.keyed).items():
            if COINED.fullmatch(key) or not (space or entry.kind in WORDED or len(key) < _FEWEST_DIGITS):
                self._by_ends[key[:_END]].add(key)
                self._by_ends[key[-_END:]].add(key)
                self.count += 1

    def within(self, unrestored: str) -> Iterator[str]:
        words = (*re.findall(r"[^\W_]{6,}", unrestored), *_TOKEN.findall(unrestored), *NUMBER.findall(unrestored))
        for written in dict.fromkeys(words):
            key = joined(written)
            if len(key) >= (_FEWEST_DIGITS if key.isdecimal() else 6) and not (key.isalpha() and zipf(key)):
                near = self._by_ends.get(key[:_END], set()) | self._by_ends.get(key[-_END:], set())
                names = filter(COINED.fullmatch, near) if written.istitle() and self.count <= FEW_STAND_INS else ()
                is_garbled = any(SequenceMatcher(None, key, each).ratio() >= _ALIKE for each in names)
                if is_garbled or any(_is_left_of(key, each) for each in near):
                    yield written
        # Only the key could say which real address is meant by a new one in a network that was moved.
        for address, inner in networks_in(unrestored) if self._networks else ():
            if any(inner.overlaps(each) and inner.prefixlen > each.prefixlen for each in self._networks):
                yield address[0]


def _is_left_of(key: str, stand_in: str) -> bool:
    """It is one end of the stand-in, or has a slip in one place, which in a word may cover two letters."""
    shared = len(commonprefix([key, stand_in])) + len(commonprefix([key[::-1], stand_in[::-1]]))  # noqa: RUF071
    slip = 1 if key.isdecimal() else 2
    is_an_end = stand_in.startswith(key) or (stand_in.endswith(key) and not key.isalpha())
    return is_an_end or (shared >= len(stand_in) - slip and len(key) <= len(stand_in) + slip)
