"""Drawing stand-ins. No method is given a real value, so no draw can depend on one or be rejected for equalling it."""

import string
from collections.abc import Callable, Iterable
from datetime import datetime

from user_node.draws import Draws
from user_node.standin.spelling import folded_atoms, joined, pour_digits
from user_node.standin.wordlists import entries

_TRIES = 60
_CLEAR_LETTERS = "BCDFGHJKLMNPRSTVWXZ"


class Inventor:
    def __init__(self, draws: Draws) -> None:
        self._draws = draws
        self._count = 0
        self._taken: set[str] = set()  # only what the provider sees: a stand-in must not be mistaken for it

    def copy(self) -> "Inventor":
        other = Inventor(self._draws)
        other._count, other._taken = self._count, set(self._taken)
        return other

    def avoid(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._taken.update(folded_atoms(text))

    def word(self, pool: str) -> str:
        words = [word for word in entries(pool) if word.isalpha()]

        def draw(draws: Draws, attempt: int) -> str:
            # A long document can use a pool up, so late attempts run several words together.
            return "".join(draws.choice(words) for _ in range(1 + attempt // 20)).capitalize()

        return self._unused(draw, lambda word: [joined(word), joined(word) + "s"])

    def initial(self) -> str:
        return self._next().choice(_CLEAR_LETTERS)

    def number(self, layout: str) -> str:
        """`layout` is the number with every digit as 0."""

        def draw(draws: Draws, attempt: int) -> str:
            digits = [draws.choice(string.digits[1:]), *draws.choices(string.digits, k=layout.count("0") - 1)]
            return pour_digits("".join(digits), layout)

        return self._unused(draw, lambda n: [joined(n), joined(n)[-4:], *(g for g in folded_atoms(n) if len(g) > 3)])

    def code(self) -> str:
        def draw(draws: Draws, attempt: int) -> str:
            return "".join(draws.choices(_CLEAR_LETTERS, k=2)) + str(draws.randrange(100_000, 1_000_000))

        return self._unused(draw, lambda code: [code[2:]])

    def ip_address(self) -> str:
        return self._unused(lambda draws, _: "10.{}.{}.{}".format(*draws.sample(range(2, 255), 3)), lambda ip: [ip])

    def email(self) -> str:
        return f"{self.word('given_names')}.{self.word('surnames')}@example.com".lower()

    def host(self) -> str:
        return f"{self.word('companies')}.example.com".lower()

    def day(self, days: range, months: range) -> datetime:
        def draw(draws: Draws, attempt: int) -> str:
            return f"{draws.randrange(1950, 2020)}-{draws.choice(months):02}-{draws.choice(days):02}"

        return datetime.fromisoformat(self._unused(draw, lambda day: [day[:4], day[4:]]))

    def _unused(self, draw: Callable[[Draws, int], str], marks: Callable[[str], list[str]]) -> str:
        draws = self._next()
        for attempt in range(_TRIES):
            candidate = draw(draws, attempt)
            if self._taken.isdisjoint(marks(candidate)):
                break
        self._taken.update(marks(candidate))
        return candidate

    def _next(self) -> Draws:
        self._count += 1
        return self._draws.child("stand-in", self._count)
