"""Given names and surnames, from Faker's lists. They help to find names."""

from functools import cache
from importlib import import_module
from typing import Any, Literal

from user_node.standin.text.frequencies import zipf
from user_node.standin.text.places import is_known_place
from user_node.standin.text.spelling import fold
from user_node.standin.text.wordlists import STOP_WORDS, listed, word_set

Gender = Literal["female", "male", ""]

_LOCALES = word_set(
    """en_US en_GB en_NZ en_IE en de_DE de_AT de_CH fr_FR fr_CA fr_CH fr_BE es_ES es_MX es_CO pt_BR pt_PT it_IT nl_NL
    nl_BE en_IN sv_SE tr_TR yo_NG ig_NG sw pl_PL cs_CZ fi_FI"""
)
_WORDS_TOO = word_set(
    """april june july august autumn summer winter abbey amber aura flora melody penny sunny viola butler earnest marsh
    rusty moss ivory holly sherry ginger daisy hazel olive pearl ruby violet iris jade wolf fox dean duke pope bush
    cherry sandy destiny drew stark mason hunter carter cooper baker porter"""
)


def gender_of(given_name: str) -> Gender:
    """It is empty for a name that is unknown, or that both women and men commonly have."""
    key = fold(given_name)
    female, male = (sum(key in _keys(locale, part) for locale in _LOCALES) for part in ("female", "male"))
    return "female" if female > 2 * male else "male" if male > 2 * female else ""


def is_given_name(word: str) -> bool:
    """Names that are also words, such as Bill, count."""
    return fold(word) in _every_key(("female", "male"))


def is_name(word: str) -> bool:
    """Whether it is a given name or a surname anywhere, even if it is also a word."""
    return fold(word) in _every_key(("female", "male", "surnames"))


def is_common_name(word: str) -> bool:
    """Whether it is a familiar name in English, and is seldom anything else."""
    return fold(word) in _common_names()


def is_also_a_thing(name: str) -> bool:
    """Whether a name is also a fairly frequent word or term, as "iris" and "pascal" are."""
    return zipf(name) >= 3 and not is_common_name(name) and (_is_also_a_word(name) or _names_a_thing(name))


def is_frequent(word: str) -> bool:
    return zipf(word) >= 4.5 and not is_common_name(word)


def russian_name_chance(word: str) -> float:
    """Gives the share of its readings, in any grammatical case, that are a name. A word that is unknown has 1."""
    readings = _russian().parse(word)
    named = (each.score for each in readings if {"Name", "Surn", "Patr", "Geox", "Orgn"} & each.tag.grammemes)
    return float(sum(named)) if _russian().word_is_known(word) else 1.0


@cache
def _russian() -> Any:
    from pymorphy3 import MorphAnalyzer

    return MorphAnalyzer()


def chinese_given_names() -> list[str]:
    return [name for part in ("female", "male") for name in sorted(_names("zh_CN", part))]


def chinese_surnames() -> frozenset[str]:
    return _keys("zh_CN", "surnames")


def _is_also_a_word(name: str) -> bool:
    """A word is inflected, or is seldom a possessive, or is among the everyday words that Faker writes prose with."""
    word = name.lower()
    inflected = (word.removesuffix("e") + ending for ending in ("ed", "ing"))
    owns_nothing = zipf(word) > max(3.0, zipf(word + "'s") + 1.9)
    is_counted = zipf(word + "s") > max(3.2, zipf(word + "'s") + 0.7)
    return owns_nothing or is_counted or min(map(zipf, inflected)) > 1.8 or word in _everyday_words()


@cache
def _everyday_words() -> frozenset[str]:
    words = import_module("faker.providers.lorem.en_US").Provider.word_list
    return frozenset(words) | STOP_WORDS | _WORDS_TOO


@cache
def _common_names() -> frozenset[str]:
    names = (name for name in _every_key(("female", "male", "surnames")) if len(name) > 3 and zipf(name + "'s") > 1.3)
    return frozenset(name for name in names if not _is_also_a_word(name) and not _names_a_thing(name))


def _names_a_thing(name: str) -> bool:
    is_famous = listed(name, "known_people") and not any(
        fold(name) in _keys("en_US", part) for part in ("female", "male")
    )
    return is_famous or listed(name, "known_terms", "known_organisations") or is_known_place(name, cities=False)


@cache
def _every_key(parts: tuple[str, ...]) -> frozenset[str]:
    return frozenset().union(*(_keys(locale, part) for locale in _LOCALES for part in parts))


@cache
def _keys(locale: str, part: str) -> frozenset[str]:
    return frozenset(map(fold, _names(locale, part)))


def _names(locale: str, part: str) -> list[str]:
    provider = import_module(f"faker.providers.person.{locale}").Provider
    return list(getattr(provider, "last_names" if part == "surnames" else f"first_names_{part}", ()))
