"""Digits that are written as words."""

from functools import lru_cache

from text_to_num import alpha2digit

_DICTATED = {
    "oh": "0",
    "o": "0",
    "double": "0",
    "triple": "00",
} | dict.fromkeys(("dash", "hyphen", "um", "uh", "er", "erm"), "")
CHINESE_DIGITS = "零〇一幺二三四五六七八九"


@lru_cache(maxsize=1 << 14)
def digits_of(word: str, language: str) -> str | None:
    """Gives the digits of a short number, and none for a pause. "Double" counts as the digit that it adds."""
    if word.isdecimal() and len(word) < 5:
        return word
    if word in _DICTATED or not word.isalpha() or len(word) > 20:
        return _DICTATED.get(word)
    if language in ("ru", "zh"):
        return None
    number: str = alpha2digit(word, language, 0)
    return number if number.isdecimal() and len(number) < 3 else None
