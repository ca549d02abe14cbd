"""Finding names and addresses in Chinese, from the words and parts of speech that jieba gives."""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from user_node.standin.core.parts import CHINESE_TITLES
from user_node.standin.detect.recognizer import Document, Found, Kind, Recognizer, Stage
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.numerals import CHINESE_DIGITS
from user_node.standin.text.people import chinese_surnames
from user_node.standin.text.places import is_known_place_abroad
from user_node.standin.text.spelling import HAN

_RUN = re.compile(f"[{HAN}](?:[{HAN}]|[·‧•](?=[{HAN}]))*+")
_TITLE = re.compile(f"{CHINESE_TITLES}|总(?![是结共的])")
_INTRODUCES = re.compile(
    r"(?:(?:[我他她名]|老板|女儿|儿子|孩子|朋友|同事|同学|老[公婆师]|妻子|丈夫|客户|[妈爸哥姐弟妹])叫|名字[是叫]"
    r"|姓名[是为:]?|联系人[是为:]?|收件人[是为:]?) ?\Z"
)
_FAMILIAR = re.compile("[小老阿].")
_FIRM = re.compile("有限|股份|公司|集团")
_STREET = re.compile(
    rf"[{HAN}]{{2,30}}?(?:[路街道巷弄村]|小区|大厦|花园)\d++[号栋幢弄](?:[{HAN}]{{0,6}}?[A-Z]?\d++(?:号楼|单元|[室号栋楼层])?)*+"
)
_BEFORE_STREET = re.compile(r".*(?:住在|地址[是为]?|[寄送搬]到|位于|[在到是往给])")
_GRAMMAR = frozenset("的了是在和与及或被把给对从向为也都就而等中于以说让请叫跟由则曾将已又并但所之到有")
_KINDS = {"nr": Kind.PERSON, "nrt": Kind.PERSON, "nrfg": Kind.PERSON, "ns": Kind.PLACE, "nt": Kind.ORGANISATION}


class _Token(NamedTuple):
    start: int
    end: int
    text: str
    tag: str


class ChineseNames(Recognizer):
    stage = Stage.NAMES

    def find(self, document: Document) -> Iterator[Found]:
        for run in _RUN.finditer(document.text):
            import rjieba

            tagged = rjieba.tag(run[0])
            starts = accumulate((len(word) for word, _ in tagged), initial=run.start())
            tokens = [_Token(at, at + len(word), word, tag) for at, (word, tag) in zip(starts, tagged, strict=False)]
            kinds = [_kind(token, document) for token in tokens]
            for index, token in enumerate(tokens):
                _complete(tokens, kinds, index, document)
                if _FIRM.match(token.text):
                    first = next((at for at in range(max(0, index - 3), index) if _is_rare(tokens[at])), index + 1)
                    kinds[first : index + 1] = [Kind.ORGANISATION] * (index + 1 - first)
            for is_named, group in groupby(zip(tokens, kinds, strict=True), lambda each: each[1] is not None):
                parts = list(group)
                if is_named and (parts[0][0].start + 1 < parts[-1][0].end or document.strict):
                    found = {kind for _, kind in parts}
                    kind = next(each for each in (Kind.ORGANISATION, Kind.PERSON, Kind.PLACE) if each in found)
                    yield Found(parts[0][0].start, parts[-1][0].end, kind)


class ChineseAddresses(Recognizer):
    stage = Stage.ADDRESSES

    def find(self, document: Document) -> Iterator[Found]:
        for street in _STREET.finditer(document.text):
            lead = _BEFORE_STREET.match(street[0][:12])
            yield Found(street.start() + (lead.end() if lead else 0), street.end(), Kind.ADDRESS)


def _is_rare(token: _Token) -> bool:
    return token.text not in _GRAMMAR and (zipf(token.text, "zh") < 3.3 or token.tag in (*_KINDS, "nz"))


def _has_surname(word: str) -> bool:
    return word[0] in chinese_surnames() or word[:2] in chinese_surnames()


def _kind(token: _Token, document: Document) -> Kind | None:
    """jieba tags many ordinary words as names, so a frequent one needs a surname."""
    word, frequency, kind = token.text, zipf(token.text, "zh"), _KINDS.get(token.tag)
    is_numeral = not word.strip(CHINESE_DIGITS + "十百千万两第年月日个")
    if len(word) < 2:
        is_rare = frequency < (4.6 if kind == Kind.PERSON else 3.3)
        return Kind.PERSON if document.strict and is_rare else None
    if kind == Kind.PERSON:
        is_plain = (
            frequency >= (4.6 if document.strict else 3.9 if _has_surname(word) and len(word) < 3 else 3.3)
            and token.tag != "nrt"
        )
        return None if is_plain else Kind.PLACE if is_known_place_abroad(word) else kind
    if kind:
        return kind if frequency < (4.6 if document.strict else 3.8) or is_known_place_abroad(word) else None
    if is_numeral or (token.tag in ("i", "l") and len(word) > 3):  # jieba gives these tags to idioms.
        return None
    if document.strict:
        return Kind.PERSON if frequency < (4 if token.tag == "nz" else 3.1 if token.tag[0] in "na" else 2.5) else None
    return (
        Kind.PERSON
        if not frequency and len(word) <= 3 and _has_surname(word) and token.tag in ("x", "n", "nz")
        else None
    )


def _complete(tokens: list[_Token], kinds: list[Kind | None], index: int, document: Document) -> None:
    """jieba often cuts a name that it does not know into its surname and the rest."""
    token, following = tokens[index], tokens[index + 1 : index + 3]
    is_surname = token.text in chinese_surnames() and token.text not in _GRAMMAR
    is_introduced = (
        document.follows(_INTRODUCES, token.start)
        and token.tag != "r"
        and token.text not in _GRAMMAR
        and not _TITLE.match(token.text)
    )
    if token.text in "·‧•":
        kinds[index - 1 : index + 2] = [Kind.PERSON] * 3
    elif following and _TITLE.fullmatch(following[0].text) and is_surname:
        kinds[index : index + 2] = [Kind.PERSON] * 2
    elif _FAMILIAR.fullmatch(token.text) and _has_surname(token.text[1]) and zipf(token.text, "zh") < 3.9:
        kinds[index] = Kind.PERSON
    elif following and _FAMILIAR.fullmatch(token.text + following[0].text) and following[0].tag == "nr":
        kinds[index : index + 2] = [Kind.PERSON] * 2
    elif len(token.text) in (2, 3) and _TITLE.fullmatch(token.text[1:]) and _has_surname(token.text):
        kinds[index] = Kind.PERSON
    elif document.strict and kinds[index] and following and _may_end_a_name(token, following[0]):
        kinds[index + 1] = kinds[index + 1] or kinds[index]
    elif is_surname or is_introduced or kinds[index] == Kind.PERSON:
        is_sure = is_introduced or kinds[index] or zipf(token.text, "zh") < 5.4 or token.tag == "nr"
        room = (4 if len(token.text) == 2 and is_surname else 3) - len(token.text)
        kinds[index] = Kind.PERSON if is_introduced else kinds[index]
        for at, other in enumerate(following, index + 1):
            room -= len(other.text)
            is_lone = len(other.text) == 1 and other.text not in _GRAMMAR and zipf(other.text, "zh") < 5.4
            is_lone = (
                is_lone
                and is_sure
                and (document.strict or is_introduced or token.tag == "nr" or other.tag in ("nr", "x", "ng"))
            )
            if room < 0 or not (is_lone or (len(other.text) == 2 and (_is_rare(other) or is_introduced))):
                break
            kinds[index] = kinds[at] = Kind.PERSON
    if document.strict and kinds[index] and index and len(token.text) < 3 and _may_end_a_name(token, tokens[index - 1]):
        kinds[index - 1] = kinds[index - 1] or kinds[index]


def _may_end_a_name(part: _Token, beside: _Token) -> bool:
    """A lone character beside a name that jieba had to guess is often the rest of it."""
    is_guessed = zipf(part.text, "zh") < 2.5 or len(part.text) == 1
    return is_guessed and len(beside.text) == 1 and beside.text not in _GRAMMAR and beside.tag not in ("r", "f", "m")
