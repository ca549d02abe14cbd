"""The detectors read English only, so text in another language is refused rather than sent unchecked."""

import re
from statistics import fmean

import py3langid
from wordfreq import available_languages, zipf_frequency

from splitveil.errors import BadInput
from user_node.standin.spelling import UNSPACED, WORD
from user_node.standin.wordlists import STOP_WORDS

_PASSAGE = re.compile(r"[^.!?\n:\"“”]+")
_PLAIN_WORD = re.compile(rf"(?<![^\s(¿¡«]){WORD}(?![^\s,;)»])")
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
# wordfreq needs further packages to cut these into words; their scripts give them away without it.
_NOT_COMPARED = ("en", "zh", "ja", "ko")


def check_language(text: str) -> None:
    """`text` has blanks in place of code, stand-ins and public spans."""
    passages = _PASSAGE.findall(text)
    if _is_foreign(" ".join(passages), fewest_words=3) or any(_is_foreign(p, fewest_words=5) for p in passages):
        raise BadInput(
            "part of this message does not look like English, the only language that the detectors read, so nothing "
            "was sent; mark its secrets with <secret> and use --policy marked, or put that part in <public>"
        )


def _is_foreign(passage: str, fewest_words: int) -> bool:
    words = [word for word in _PLAIN_WORD.findall(passage) if len(word) > 1]
    unspaced = len(_UNSPACED_LETTER.findall(passage))
    if unspaced >= 4 and unspaced > sum(word.isascii() for word in words):
        return True
    # Names are foreign in any language, so only words without a capital count, unless all of them shout.
    prose = [w.lower() for i, w in enumerate(words) if not w[0].isupper() or passage.isupper() or i == 0][:200]
    if len(prose) < fewest_words or sum(word in STOP_WORDS for word in prose) > 0.4 * len(prose):
        return False
    english = [zipf_frequency(word, "en") for word in prose]
    if sum(frequency >= 4 for frequency in english) > 0.8 * len(prose):
        return False
    guesses = [language for language, _ in py3langid.rank(" ".join(prose))[:3]]
    comparable = available_languages("small")
    for language in (
        {"no": "nb", "nn": "nb", "hr": "sh", "sr": "sh", "bs": "sh", "tl": "fil"}.get(g, g) for g in guesses
    ):
        if language in comparable and language not in _NOT_COMPARED:
            theirs = [zipf_frequency(word, language, "small") for word in prose]
            native = sum(their >= 4 and their > ours + 1 for their, ours in zip(theirs, english, strict=True))
            if native >= max(2, 0.4 * len(prose)) and fmean(theirs) > fmean(english) + 0.7:
                return True
    return guesses[0] != "en" and len(prose) > fewest_words and fmean(english) < 2 and STOP_WORDS.isdisjoint(prose)
