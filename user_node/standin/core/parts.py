"""The parts of a swapped value, each beside the part of the stand-in that takes its place.

Hiding and restoring share them. Which parts a marked value's stand-in has depends on that stand-in alone.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from user_node.standin.core.generator import COINED, DOMAIN
from user_node.standin.core.shape import pieces
from user_node.standin.kinds import DATES, WORDED, Kind
from user_node.standin.text.dates import as_date
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.matcher import Entry
from user_node.standin.text.numbers import LONGEST_IN_RUNS, SHORTEST_LONG, dialled_first
from user_node.standin.text.spelling import HAN, IP_ADDRESS, atoms, core, joined

# The vault stores these names.
RUNS, LAST_DIGITS, GROUP = "runs", "last digits", "group"
SUBNET, OWNER, SHORT_FORM, DAY = "subnet", "owner", "short form", "day"
FORM_KINDS = {"number": Kind.NUMBER, "email": Kind.EMAIL, "code": Kind.CODE}
MAILBOX_WORD = re.compile(r"[^._+-]+")
_CHINESE_NAME = re.compile(f"([{HAN}]{{1,2}}?)([{HAN}]{{1,2}})")
_WITH_INITIAL = re.compile(r"\w(?:[._-] ?| )(?P<after>\w{2}.*)|(?P<before>.*\w{2})(?:[._-]|,? )\w")
_HASH = re.compile(r"[\da-f]{8}[\da-f-]{8,}", re.IGNORECASE)
_ABBREVIATED = range(7, 17)  # Git cuts a hash to so many digits.


def pairs_in(real: str, stand_in: str, kind: Kind) -> Iterator[Entry]:
    """Gives entries from real to stand-in. The first is the whole, less any punctuation that was copied around it."""
    inner, dialled = core(stand_in), dialled_first(stand_in)
    real, stand_in = real[inner.start : len(real) - len(stand_in) + inner.stop], stand_in[inner]
    yield Entry(real, kind, stand_in)
    if kind == Kind.NUMBER and len(joined(real)) == len(joined(stand_in)):
        parts = _of_number(real, stand_in, dialled)
    elif kind in DATES:
        parts = _of_date(real, stand_in, kind)
    elif kind in WORDED:
        parts = _of_name(real, stand_in, kind)
    elif stand_in.endswith(DOMAIN):
        parts = _of_address(real, stand_in)
    else:
        parts = _of_code(real, stand_in)
    yield from (each._replace(is_part=True) for each in parts)


def short_forms(name: str) -> list[str]:
    """Gives a person's name with one of its ends cut to an initial, or turned round."""
    words = [word[core(word)] for word in name.split()]
    if len(words) < 2 or min(len(words[0]), len(words[-1])) < 2 or any(map(str.isdecimal, name)):
        return []
    given, surname = words[0], words[-1]
    return [f"{given[0]}. {surname}", f"{given} {surname[0]}", f"{surname}, {given[0]}"]


def is_short_form(text: str, start: int, end: int) -> bool:
    """Whether the single letter is an initial here, and not a word or the end of one."""
    written = text[start:end]
    if written.isalnum():
        return zipf(written) < 2.5 and not (written.endswith("s") and written[1:].islower())
    if not (found := _WITH_INITIAL.fullmatch(written)):
        return False
    at = start if found["after"] else end - 1
    if re.search(r"\w['’]\w", text[max(0, at - 2) : at + 3]):
        return False
    return " " not in written or text.startswith(".", at + 1) or (text[at].isupper() and text[at] not in "AI")


def spaced(name: str) -> str:
    """Puts a space after the surname of a Chinese name."""
    return " ".join(found.groups()) if (found := _CHINESE_NAME.fullmatch(name)) else name


def _of_number(real: str, stand_in: str, dialled: int) -> Iterator[Entry]:
    (digits, _, extension), sent = joined(real).replace("ext", "x").partition("x"), joined(stand_in)
    sent, position = sent[: len(digits)], 0
    if dialled or extension:
        yield Entry(digits[dialled:], Kind.NUMBER, sent[dialled:])
    if len(digits) > 4:
        yield Entry(digits[-4:], Kind.NUMBER, sent[-4:], LAST_DIGITS)
    if SHORTEST_LONG < len(digits) <= LONGEST_IN_RUNS:
        yield Entry(digits, Kind.NUMBER, sent, RUNS)
    for group in atoms(real):
        part, position = slice(position, position + len(group.folded)), position + len(group.folded)
        if 4 <= len(digits[part]) < len(digits):
            yield Entry(digits[part], Kind.NUMBER, sent[part], GROUP)


def _of_code(real: str, stand_in: str) -> Iterator[Entry]:
    if IP_ADDRESS.fullmatch(stand_in):
        yield Entry(real.rpartition(".")[0], Kind.CODE, stand_in.rpartition(".")[0], SUBNET)
    elif len(real) == len(stand_in) and _HASH.fullmatch(stand_in):
        cuts = (count for count in _ABBREVIATED if stand_in[count - 1] != "-")
        yield from (Entry(real[:count], Kind.CODE, stand_in[:count]) for count in cuts)
    elif len(sent := joined(stand_in)) > 12 and stand_in.isupper() and len(real) == len(stand_in):
        yield Entry(joined(real)[-4:], Kind.NUMBER, sent[-4:], LAST_DIGITS)  # An IBAN is often named by its end.


def _of_address(real: str, stand_in: str) -> Iterator[Entry]:
    """A model reads a person's name out of a mailbox and a firm's out of a domain, as it would out of real ones."""
    (mailbox, _, domain), (sent_mailbox, _, sent_domain) = real.rpartition("@"), stand_in.rpartition("@")
    if sent_mailbox and mailbox:
        yield Entry(mailbox, Kind.EMAIL, sent_mailbox)
        words, sent_words = MAILBOX_WORD.findall(mailbox), MAILBOX_WORD.findall(sent_mailbox)
        for word, sent in zip(words, sent_words, strict=True) if len(words) == len(sent_words) else ():
            if COINED.fullmatch(sent):
                yield Entry(word, Kind.PERSON, sent)
        yield Entry(domain, Kind.URL, sent_domain)
    owner = max(re.split("[/:]", domain)[0].split(".")[:-1], key=len, default=domain)
    yield Entry(owner, Kind.ORGANISATION, sent_domain.removesuffix(DOMAIN), OWNER)


def _of_name(real: str, stand_in: str, kind: Kind) -> Iterator[Entry]:
    real = spaced(real) if " " in stand_in else real
    reals, sents = pieces(real), pieces(stand_in)
    if len(reals) != len(sents) or len(sents) < 2:
        return
    for one, sent in zip(reals, sents, strict=True):
        text, part = stand_in[sent.start : sent.end], real[one.start : one.end]
        if COINED.fullmatch(text) or (text != part and len(joined(text)) >= (4 if text.isalpha() else SHORTEST_LONG)):
            yield from pairs_in(part, text, FORM_KINDS.get(sent.form, kind))
        elif text != part and any(map(str.isdecimal, text)):
            yield Entry(part, Kind.NUMBER, text, GROUP)
    # A house number or an initial is too short to restore alone, so it is restored with its neighbour.
    for (one, first), (two, second) in pairwise(zip(reals, sents, strict=True)):
        pair = stand_in[first.start : second.end]
        if {first.form, second.form} != {"word"} and COINED.search(pair):
            yield Entry(real[one.start : two.end], kind, pair)
    if kind == Kind.PERSON:
        forms = short_forms(stand_in)
        for form, sent_form in zip(short_forms(real) or [real] * len(forms), forms, strict=False):
            yield Entry(form, kind, sent_form, SHORT_FORM)


def _of_date(real: str, stand_in: str, kind: Kind) -> Iterator[Entry]:
    """The days are in ISO form. Digits that can be read both ways round give a pair for each."""
    real_date, sent_date = as_date(real), as_date(stand_in)
    for order in (False, True) if real_date and sent_date else ():
        assert real_date and sent_date
        order = order if kind == Kind.DATE or real_date.day_first is None else real_date.day_first
        for day, sent in zip(real_date.days([order]), sent_date.days([order]), strict=False):
            if kind == Kind.DATE or len(real_date.days()) == 1:
                yield Entry(day, kind, sent, DAY)
                yield Entry("-" + day[-6:], kind, "-" + sent[-6:], DAY)
    if kind == Kind.DATE:
        for year, sent_year in zip(re.findall(r"\d{4}", real), re.findall(r"\d{4}", stand_in), strict=False):
            yield Entry(year, Kind.NUMBER, sent_year, GROUP)
