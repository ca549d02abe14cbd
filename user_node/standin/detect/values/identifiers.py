"""Finding card, account and identity numbers, while amounts, measurements and sums stay."""

import re
from collections.abc import Iterator

from stdnum import isbn

from user_node.messages.spans import Edited, blanked
from user_node.standin.detect.reading.labels import IDENTITY, PHONE
from user_node.standin.detect.reading.lexicon import is_identifier, is_technical
from user_node.standin.detect.recognizer import Document, Found, Kind, Recognizer
from user_node.standin.detect.values.opaque import REVISION
from user_node.standin.text.checksums import CARD, IBAN
from user_node.standin.text.dates import find_dates
from user_node.standin.text.quantities import is_quantity
from user_node.standin.text.spelling import IP_ADDRESS

_LABELLED = re.compile(
    rf"(?<![a-z\d_])(?:{IDENTITY}|{PHONE}|acc(?:oun)?t|a/c|card|ni"
    r"|medical record|licen[cs]e|plate|policy|claim|member(?:ship)?|customer|patient|employee|student|tax(?= [in])|vat"
    r"|order|invoice|booking|reservation|confirmation|tracking|ticket|case|ref(?:erence)?|serial|hospital"
    r"|insurance|badge|(?:\w{0,20}_|[a-z]{3,12}(?-i:(?=I)))?id|zip|post(?:al)? ?code"
    r"|cell(?=:)|ext|extension|my number|ending(?: in| with)?|ends (?:in|with)|last (?:four|4))"
    r"(?:[\s_:=#\"'.?(]{0,5}(?:number|num|no|nr|id|code|ref|reference|digits|is|was|are|it['’]s|ist|lautet|est|es"
    r"|[éè])\b){0,4}"
    r"[\s:=#\"'.?(]{0,6}[是为]?:?(?<![a-z\d])(?P<value>(?:[a-z]{1,5}[/-]?|(?-i:[A-Z]{2} ))?\d[a-z\d]*+"
    r"(?:[/.-][a-z\d]++| \d{2,}+\b(?![.,]\d)){0,8}(?-i: (?:[A-H]|[A-Z]{2})(?![\w']|\s\w))?)",
    re.IGNORECASE,
)
_PIN = re.compile(
    r"(?<![a-z\d_])(?:pin|cv[vc]2?|cid|csc|on the back|otp|passcode|geheimzahl|pincode|验证码|(?:security|verification"
    r"|digit|door|gate"
    r"|access|safe|alarm|entry) code)"
    r"(?![a-z\d_])\D{0,40}?(\d{3,8})(?![a-z\d])",
    re.I,
)
_EXPIRY = re.compile(
    r"\b(?:exp|expiry|expires|expiration|(?:valid|good) (?:thru|through|until"
    r"|to))(?: date)?\W{1,3}(\d\d?[/-](?:20)?\d\d)\b(?![/-])",
    re.I,
)
_NUMBER_PLATE = re.compile(r"\b[A-Z]{2}\d\d [A-Z]{3}\b")
_IBAN = re.compile(r"\b[a-z]{2}\d\d(?:[a-z\d]{11,30}|(?: [a-z\d]{4})(?: (?=[a-z]{0,3}\d)[a-z\d]{1,4}){2,7})\b", re.I)
_IBAN_IN_CAPITALS = re.compile(r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: (?=[A-Z]{0,2}\d)[A-Z\d]{1,3})?\b")
_DIGITS = re.compile(r"(?<!\w)(?<![\d\s]\.)(?!(?<=\d,)\d{3}\b)(?:0\d{2,4} ?/ ?(?=\d{3}))?\d++(?:[ .-]\d++)*+(?![^\W_])")
_MIXED = re.compile(r"(?<![\w-])(?=[a-z\d-]{0,40}?\d)[a-z\d]++(?:-[a-z\d]++)*+", re.IGNORECASE)
_SUM_BEFORE = re.compile(
    r"(?:[\d)] ?[-+*/×÷^%<>] ?|\b(?:times|plus|minus|by|root of|factors? of|factori[sz]e|multiply|divide|add|subtract"
    r"|sum of|product of|convert|error|error code|errno|exit code|status|timestamp|epoch|seed|population of):? )\Z",
    re.IGNORECASE,
)
_SUM_AFTER = re.compile(r" ?[+*/×÷^=] ?[\d(?]| - \d| (?:times|plus|minus|divided|multiplied|squared|(?:a )?prime)\b")
_CALL_BEFORE = re.compile(r"\b(?:call|ring|text|reach|dial|phone|contact|messages?|number|answering)\b\D{0,30}\Z", re.I)
_BRAZILIAN = re.compile(r"\d{2,3}\.\d{3}\.\d{3}-\d\d?")
_DATE_STAMP = re.compile(r"(?<!\d)20\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:[0-2]\d{5})?(?!\d)")
_UNIX_TIME = re.compile(r"1[3-9]\d{8}(?:\d{3})?")
_TIME_BEFORE = re.compile(
    r"(?:(?<![a-z])(?:i?at|ts|exp|nbf|since|until)|time|stamp|date|created|updated|expires)\W{1,4}\Z", re.I
)
_LONG_NUMBER = re.compile(r"\d(?:[,. -]?\d){3,}+")


class LabelledNumbers(Recognizer):
    """Finds a number that the words before it call an account, a reference, a PIN or the like."""

    def find(self, document: Document) -> Iterator[Found]:
        text = _without_dates(document.text)
        for label in _LABELLED.finditer(text):
            value = label["value"]
            is_amount = is_quantity(text, *label.span("value")) or re.fullmatch(r"\d+\.\d\d?", value)
            is_error_code = re.fullmatch(r"[A-Z]\d{2,3}", value)
            is_syntax = document.code[label.start()] and re.match(r"(?:case|ref|order|ext|zip) |.*= ?0x", label[0])
            shortest = 3 if label[0].lower().startswith(("zip", "post")) else 4
            is_long = len(value) >= shortest and sum(map(str.isdecimal, value)) >= 2
            if is_long and not (is_amount or is_error_code or is_syntax):
                yield Found(*label.span("value"), Kind.CODE if re.search("[a-zA-Z]", value) else Kind.NUMBER)
        for found in *_PIN.finditer(text), *_EXPIRY.finditer(text):
            if not is_quantity(text, *found.span(1)):
                yield Found(*found.span(1), Kind.NUMBER)


class LongNumbers(Recognizer):
    """Finds numbers and references that are too long to be anything but somebody's, with no label and no checksum."""

    def find(self, document: Document) -> Iterator[Found]:
        checked = [
            each for each in document.found if CARD.accepts(document.at(each)) or IBAN.accepts(document.at(each))
        ]
        text, code, strict = _without_dates(blanked(document.spaced, checked)), document.code, document.strict
        yield from (Found(*plate.span(), Kind.CODE) for plate in _NUMBER_PLATE.finditer(text))
        for iban in *_IBAN.finditer(text), *_IBAN_IN_CAPITALS.finditer(text):
            if sum(map(str.isdecimal, iban[0])) >= 8:
                yield Found(*iban.span(), Kind.CODE)
        for number in _DIGITS.finditer(text):
            if _names_something(number, bool(code[number.start()])):
                yield Found(*number.span(), Kind.NUMBER)
        for mixed in _MIXED.finditer(text):
            digits = sum(map(str.isdecimal, mixed[0]))
            is_reference = digits >= 5 and len(mixed[0]) >= 7 and re.search("[a-zA-Z]", mixed[0])
            if is_reference and not code[mixed.start()] and (strict or not _is_public_code(document, mixed)):
                yield Found(*mixed.span(), Kind.CODE)
        for number in _LONG_NUMBER.finditer(text) if strict else ():
            if sum(map(str.isdecimal, number[0])) >= 5 or not is_quantity(text, *number.span()):
                yield Found(*number.span(), Kind.NUMBER)


def _is_public_code(document: Document, code: re.Match[str]) -> bool:
    is_short = not re.search(r"\d{5}", _DATE_STAMP.sub("", code[0]).replace("25519", ""))  # That names a curve.
    is_part_of_name = is_short and code[0].islower() and is_identifier(code[0])
    is_unit = re.fullmatch(r"\d{5,}[A-Z]", code[0])
    return (is_technical(code[0]) and not is_unit) or is_part_of_name or document.follows(REVISION, code.start())


def _without_dates(text: str) -> str:
    dates = (each for each in find_dates(text) if each.read())
    return Edited(text, [(each.start, each.end, "|" * (each.end - each.start)) for each in dates]).text


def _names_something(number: re.Match[str], in_code: bool) -> bool:
    text, (start, end) = number.string, number.span()
    groups = re.findall(r"\d+", number[0])
    digits = "".join(groups)
    if len(digits) < 7 or is_quantity(text, start, end):
        return False
    if _DATE_STAMP.match(number[0]) and (text[start - 1 : start] in ("-", "_") or text.startswith("_", end)):
        return False  # It is part of a host's or a file's name.
    if text.endswith(("CVE-", "cve-"), 0, start):
        return False
    if _BRAZILIAN.fullmatch(number[0]):
        return True
    if isbn.is_valid(number[0]) and (len(digits) == 13 or "isbn" in text[max(0, start - 12) : start].lower()):
        return False
    if _SUM_BEFORE.search(text, max(0, start - 20), start) or _SUM_AFTER.match(text, end):
        return False
    if "." in number[0] and (len(groups) < 4 or min(map(len, groups[1:])) < 2 or re.search("[ -]", number[0])):
        return False  # These are decimals, or a version.
    if IP_ADDRESS.fullmatch(number[0]):
        return False  # It is judged with the contacts.
    if _CALL_BEFORE.search(text, max(0, start - 40), start):
        return True
    if len(groups) == 1:
        if _UNIX_TIME.fullmatch(digits) and _TIME_BEFORE.search(text, max(0, start - 20), start):
            return False
        is_in_row = text[start - 1 : start] == "," or text[end : end + 2].strip(",").isdecimal()
        return not _is_round(digits) and len(digits) >= (12 if in_code else 9 if is_in_row else 8)
    return not _is_range(number[0], groups) and not _is_list(number[0], groups)


def _is_round(digits: str) -> bool:
    """Whether it is round in tens or in twos, as limits and sizes are."""
    value = int(digits[:30])
    is_multiple = len(digits) < 13 and (digits.endswith("0000") or value % 65536 == 0)
    return is_multiple or value.bit_count() == 1 or (value + 1).bit_count() == 1


def _is_range(number: str, groups: list[str]) -> bool:
    are_years = all(re.fullmatch(r"1\d{3}|20\d\d|[5-9]\d\d", group) for group in groups)
    return (
        len(groups) == 2
        and "-" in number
        and ((are_years and int(groups[1]) - int(groups[0]) < 600) or all(group.endswith("0") for group in groups))
    )


def _is_list(number: str, groups: list[str]) -> bool:
    widths = [len(group) for group in groups]
    if " " not in number or number.startswith("0") or max(widths) >= 4:
        return False
    return len(groups) > 6 or max(widths) < 3 or min(widths[1:]) == 1
