"""Drawing stand-ins. No method is given a real value, so no draw can depend on one or be rejected for equalling it."""

import string
import struct
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

from user_node.pacing import checkpoint
from user_node.rng import KeyedRandom
from user_node.standin.core.formats import Format
from user_node.standin.text.people import Gender, name_pool
from user_node.standin.text.places import country_pool
from user_node.standin.text.spelling import atoms, fold, folded_atoms, joined, pour_digits
from user_node.standin.text.wordlists import KEPT_WORDS

_TRIES, _TRIES_AT_CHECKSUM = 80, 3000
_KEPT_WORDS = frozenset[str]().union(*KEPT_WORDS.values())
_LETTERS, _MOST_INITIALS = frozenset(string.ascii_lowercase), 20
_CLEAR_LETTERS = "BCDFGHJKLMNPRSTVWXZ"
ENDINGS = {
    "towns": ("ford", "wick", "bury", "dale", "mouth", "field", "bridge", "haven", "stead", "worth"),
    "companies": ("ex", "ix", "ora", "ova", "anta", "tek", "ica", "ium"),
}

Pool = Literal["given_names", "surnames", "towns", "companies", "countries"]


class Style(NamedTuple):
    """This is what a name has to fit. For a marked value it is read from the unmarked text alone."""

    language: str = "en"
    gender: Gender = ""


class StandInGenerator:
    def __init__(self, rng: KeyedRandom, in_use: Callable[[list[str]], bool] = lambda marks: False) -> None:
        """`in_use` says whether the stand-ins of other requests hold any of these words or numbers."""
        self._rng, self._in_use = rng, in_use
        self._count = 0
        self.reserved: set[str] = set()  # These are the words and numbers of its stand-ins.
        self._avoided: set[str] = (
            set()
        )  # This holds only what the provider sees: a stand-in must not be mistaken for it.
        self._initials: set[str] = set()

    def absorb(self, other: "StandInGenerator") -> None:
        self.reserved |= other.reserved
        self._avoided |= other._avoided
        self._initials |= other._initials

    def avoid(self, texts: Iterable[str]) -> None:
        for text in texts:
            checkpoint()
            self._avoided.update(folded_atoms(text), (atom.folded for atom in atoms(text, humps=True)))

    def reserve(self, stand_in: str) -> None:
        self.reserved.update(marks_of(stand_in))
        self._initials.add(fold(stand_in[:1]))

    def word(self, pool: Pool, style: Style = Style()) -> str:  # noqa: B008
        def draw(rng: KeyedRandom, attempt: int) -> str:
            if pool == "countries":
                words = country_pool()
            else:
                part = (style.gender or rng.choice(("female", "male"))) if pool == "given_names" else "surnames"
                language = style.language if style.language not in ("ru", "zh") and attempt < 20 else "en"
                words = name_pool(part, language, wide=attempt >= 5)
            if pool == "given_names" and attempt < 10 and len(self._initials & _LETTERS) < _MOST_INITIALS:
                # Two people of one surname are told apart by their initials.
                words = [word for word in words if word[0].lower() not in self._initials] or words
            # A busy scope can use a pool up, so late attempts run several words together.
            word = "".join(rng.choices(words, k=1 + attempt // 30)).capitalize()
            if pool == "companies":
                word = word[: 5 + attempt // 10].rstrip("aeiouy")
            return word + rng.choice(ENDINGS.get(pool, ("",)))

        word = self._unused(draw, lambda word: [joined(word), joined(word) + "s"])
        self._initials.update(fold(word[0]) * (pool == "given_names"))
        return word

    def chinese_name(self, gender: Gender = "", *, surname: bool = True, given: bool = True) -> str:
        """Its given name has two characters, so that it is not taken for a part of another word."""

        def draw(rng: KeyedRandom, attempt: int) -> str:
            characters = "".join(name_pool(gender or rng.choice(("female", "male")), "zh"))
            surnames = [each for each in name_pool("surnames", "zh") if len(each) == 1]
            return "".join([rng.choice(surnames)] * surname + rng.choices(characters, k=2 * given + attempt // 40))

        return self._unused(draw, lambda name: [name, name[-2:], name[:1] if surname else name])

    def formatted(self, form: Format) -> str:
        def draw(rng: KeyedRandom, attempt: int) -> str:
            for tries in range(1 if attempt >= 10 else _TRIES_AT_CHECKSUM):
                # A checksum takes many tries, so all of a try's choices come from one block of the stream.
                numbers = struct.iter_unpack("<Q", rng.randbytes(8 * len(form.alphabets)))
                candidate = "".join(each[n % len(each)] for each, (n,) in zip(form.alphabets, numbers, strict=True))
                # Two checksums may exclude each other, and then the likelier one has to do.
                if all(accepts(candidate) for accepts in form.validators[: 1 if tries > 1000 else None]):
                    break
            return candidate

        return self._unused(draw, _marks_of_number)

    def initial(self) -> str:
        letter = self._next().choice(
            [each for each in _CLEAR_LETTERS if fold(each) not in self._initials] or _CLEAR_LETTERS
        )
        self._initials.add(fold(letter))
        return letter

    def number(self, layout: str) -> str:
        """`layout` is the number with every digit as 0."""

        def draw(rng: KeyedRandom, attempt: int) -> str:
            # Any part of it may come to stand alone as a number in JSON, which cannot begin with a zero.
            return pour_digits("".join(rng.choices(string.digits[1:], k=layout.count("0"))), layout)

        return self._unused(draw, _marks_of_number)

    def code(self) -> str:
        def draw(rng: KeyedRandom, attempt: int) -> str:
            return "".join(rng.choices(_CLEAR_LETTERS, k=2)) + str(rng.randrange(100_000, 1_000_000))

        return self._unused(draw, lambda code: [code[2:]])

    def ip_address(self) -> str:
        return self._unused(lambda rng, _: "10.{}.{}.{}".format(*rng.sample(range(2, 255), 3)), lambda ip: [joined(ip)])

    def email(self) -> str:
        return f"{self.word('given_names')}.{self.word('surnames')}@example.com".lower()

    def host(self) -> str:
        return f"{self.word('companies')}.example.com".lower()

    def day(self, days: range, months: range) -> datetime:
        def draw(rng: KeyedRandom, attempt: int) -> str:
            return f"{rng.randrange(1950, 2020)}-{rng.choice(months):02}-{rng.choice(days):02}"

        return datetime.fromisoformat(self._unused(draw, lambda day: [joined(day), day[:4], day[4:]]))

    def day_between(self, first: date, last: date) -> datetime:
        def draw(rng: KeyedRandom, attempt: int) -> str:
            return (first + timedelta(rng.randint(0, (last - first).days))).isoformat()

        return datetime.fromisoformat(self._unused(draw, lambda day: [joined(day)]))

    def _unused(self, draw: Callable[[KeyedRandom, int], str], marks: Callable[[str], list[str]]) -> str:
        """The first of a candidate's `marks` is its whole, which stays unique even when its parts have run out."""
        rng = self._next()
        for attempt in range(_TRIES):
            candidate = draw(rng, attempt)
            wanted = marks(candidate)[: None if attempt < _TRIES // 2 else 1]
            is_free = all(each.isdisjoint(wanted) for each in (self.reserved, self._avoided, _KEPT_WORDS))
            if is_free and (attempt >= _TRIES - 10 or not self._in_use(wanted)):
                break
        self.reserved.update(marks(candidate))
        return candidate

    def _next(self) -> KeyedRandom:
        self._count += 1
        return self._rng.child("stand-in", self._count)


def _marks_of_number(number: str) -> list[str]:
    groups = [group for group in folded_atoms(number) if len(group) > 3 and group.isdecimal()]
    return [joined(number), joined(number)[-4:], *groups]


def marks_of(stand_in: str) -> set[str]:
    """Gives what later draws keep clear of."""
    whole = joined(stand_in)
    return {whole, whole[-4:] if whole.isdecimal() else whole, *folded_atoms(stand_in)}
