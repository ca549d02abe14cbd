"""The parts and other spellings of a swapped value, each beside what stands for it. Hiding and restoring share them.

Which stand-ins come out depends on the whole stand-in alone, since later messages are searched for them.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from wordfreq import zipf_frequency

from user_node.standin.core.shape import pieces
from user_node.standin.kinds import DATES, WORDED, Kind
from user_node.standin.text.dates import as_date, common_spellings
from user_node.standin.text.matcher import SHORTEST_RUN, Entry
from user_node.standin.text.spelling import HAN, atoms, core, fold, joined
from user_node.standin.text.wordlists import KEPT_WORDS, is_particle

FORM_KINDS = {"number": Kind.NUMBER, "email": Kind.EMAIL, "code": Kind.CODE}
CHINESE_TITLES = "先生|女士|小姐|太太|老师|经理|医生|教授|律师|主任|同学"
_WITH_INITIAL = re.compile(r"\w(?:[._-] ?| )(?P<after>\w{2}.*)|(?P<before>.*\w{2})(?:[._-]|,? )\w")


def pairs_in(real: str, stand_in: str, kind: Kind, day_first: bool) -> Iterator[Entry]:
    """Gives entries from real to stand-in.

    The first is the whole, without any punctuation that was copied around it.
    """
    inner = core(stand_in)
    real, stand_in = real[inner.start : len(real) - len(stand_in) + inner.stop], stand_in[inner]
    yield Entry(real, kind, stand_in)
    if kind == Kind.NUMBER and len(joined(real)) == len(joined(stand_in)):
        digits, sent = joined(real), joined(stand_in)
        yield from (Entry(digits[part], kind, sent[part]) for part in number_parts(real))
        yield from [Entry(digits, kind, sent, in_runs=True)] * has_runs(digits)
    elif kind in DATES:
        yield from _spellings(real, stand_in, kind, day_first)
    elif kind == Kind.CODE:
        yield from _last_four(real, stand_in)
    elif kind == Kind.PERSON and re.fullmatch(f"[{HAN}]{{3}}", stand_in):
        yield from _chinese_forms(real, stand_in)
    elif kind in WORDED:
        yield from _words(real, stand_in, kind, day_first)


def number_parts(number: str) -> Iterator[slice]:
    """Gives where a number's parts lie among its digits: the last four, and groups of four or more."""
    count, position = len(joined(number)), 0
    if count > 4:
        yield slice(count - 4, count)
    for group in atoms(number):
        if 4 <= len(group.folded) < count:
            yield slice(position, position + len(group.folded))
        position += len(group.folded)


def has_runs(digits: str) -> bool:
    """Says whether any six or more of a number's digits in a row are a part of it too."""
    return SHORTEST_RUN <= len(digits) <= 20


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
        return bool(zipf_frequency(written, "en") < 2.5) and not (written.endswith("s") and written[1:].islower())
    if not (found := _WITH_INITIAL.fullmatch(written)):
        return False
    at = start if found["after"] else end - 1
    if re.search(r"\w['’]\w", text[max(0, at - 2) : at + 3]):
        return False
    return " " not in written or text.startswith(".", at + 1) or (text[at].isupper() and text[at] not in "AI")


def _last_four(real: str, stand_in: str) -> Iterator[Entry]:
    """An IBAN is often named by its end. No stand-in that is drawn for a marked value is this long."""
    sent = joined(stand_in)
    if len(sent) > 12 and stand_in.isupper() and sent[-4:].isdecimal() and joined(real)[-4:].isdecimal():
        yield Entry(joined(real)[-4:], Kind.NUMBER, sent[-4:])


def _chinese_forms(real: str, stand_in: str) -> Iterator[Entry]:
    """A person is addressed by surname and title, or by the given name alone."""
    if not re.search(CHINESE_TITLES, stand_in):
        surname = real[: 2 if len(real) == 4 else 1] if re.fullmatch(f"[{HAN}]{{2,4}}", real) else real
        yield from (Entry(surname + title, Kind.PERSON, stand_in[0] + title) for title in CHINESE_TITLES.split("|"))
        yield Entry(real[-2:] if surname != real else real, Kind.PERSON, stand_in[1:])


def _words(real: str, stand_in: str, kind: Kind, day_first: bool) -> Iterator[Entry]:
    reals, sents = pieces(real), pieces(stand_in)
    if len(reals) != len(sents) or len(sents) < 2:
        return
    for one, sent in zip(reals, sents, strict=True):
        text = stand_in[sent.start : sent.end]
        if is_particle(text, stand_in):
            continue
        if sent.form != "initials" and joined(text) and fold(text) not in KEPT_WORDS.get(kind, ()):
            yield from pairs_in(real[one.start : one.end], text, FORM_KINDS.get(sent.form, kind), day_first)
    # A house number or an initial is too short to restore alone, so it is restored with its neighbour.
    for (one, first), (two, second) in pairwise(zip(reals, sents, strict=True)):
        if {first.form, second.form} in ({"word", "number"}, {"word", "initials"}):
            yield Entry(real[one.start : two.end], kind, stand_in[first.start : second.end])
    if kind == Kind.PERSON:
        forms = short_forms(stand_in)
        for form, sent_form in zip(short_forms(real) or [real] * len(forms), forms, strict=False):
            yield Entry(form, kind, sent_form, is_short_form)


def _spellings(real: str, stand_in: str, kind: Kind, day_first: bool) -> Iterator[Entry]:
    real_date, sent_date = as_date(real), as_date(stand_in)
    if kind == Kind.DATE:
        for year, sent_year in zip(re.findall(r"\d{4}", real), re.findall(r"\d{4}", stand_in), strict=False):
            yield Entry(year, Kind.NUMBER, sent_year)
        orders = [day_first, not day_first]  # The real order would say something of a marked value.
    else:
        orders = [day_first if not real_date or real_date.day_first is None else real_date.day_first]
    for order in orders:
        if sent_date and sent_date.has_day and (sent_day := sent_date.read(order)):
            with_year, real_day = "year" in sent_date.fields, real_date and real_date.read(order)
            sents = common_spellings(sent_day, with_year=with_year, day_first=order)
            reals = common_spellings(real_day, with_year=with_year, day_first=order) if real_day else []
            for spelling, sent in zip(reals or [real] * len(sents), sents, strict=True):
                yield Entry(spelling, kind, sent)
