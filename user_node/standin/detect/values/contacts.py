"""Finding e-mail addresses, phone numbers, network addresses and user names."""

import ipaddress
import re
from collections.abc import Iterator

from phonenumbers import Leniency, PhoneNumberMatcher

from user_node.standin.detect.recognizer import Document, Found, Kind, Recognizer
from user_node.standin.detect.values.fields import is_user_name
from user_node.standin.text.frequencies import zipf
from user_node.standin.text.people import is_common_name
from user_node.standin.text.quantities import is_quantity
from user_node.standin.text.spelling import HAN

_EMAIL = re.compile(
    r"(?<![\w.%+-])\w[\w.%+'\u0300-\u036f-]{0,200}+(?:@| ?[\[({]at[\])}] ?)"
    r"[\w-]++(?:(?:\.| ?[\[({]dot[\])}] ?)[^\W\d][\w-]*+)++",
    re.IGNORECASE,
)
_SPOKEN_EMAIL = re.compile(
    r"\b\w++(?: (?:dot|underscore|dash|punkt|point|punto|ponto|punt) \w++|\.\w++){0,4}(?: \d++)? (?:at|arroba|arobase"
    r"|chiocciola)"
    r" \w++(?: \w++)??(?: (?:dot|punkt|point|punto|ponto|punt) \w++){0,2} (?:dot|punkt|point|punto|ponto|punt)"
    r" (?:com|org|net|edu|gov|io|uk|de|fr|es|it|nl|pt|br)\b",
    re.IGNORECASE,
)
_IN_URL = re.compile(r"://(?:[^\s/:@]*+:\S*)?\Z")
_IP = re.compile(
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)|(?<![\w.:])(?:[\da-f]{0,4}:){2,7}[\da-f]{1,4}(?![\w:])", re.I
)
_VERSION_BEFORE = re.compile(r"(?:version|firmware|build|release|section|==|>=)\W{0,4}\Z", re.IGNORECASE)
_ABOUT_VERSIONS = re.compile(
    r"\b(?:versions?|driver|firmware|upgrad\w+|downgrad\w+|updat\w+|release|changelog|patch)\b", re.I
)
_ABOUT_NETWORKS = re.compile(
    r"\b(?:ips?|address\w*|hosts?|server|ping|ssh|dns|connect\w*|port|router|gateway)\b|://", re.I
)
_EVERYBODYS = re.compile(
    r"255\..*|.*\.0|192\.168\.[01]\.1|169\.254\.169\.254|8\.8\.[48]\.[48]|1\.1\.1\.1|2001:db8:.*|::ffff:\d+"
)
_HARDWARE = re.compile(r"\b(?:[\da-f]{2}[:-]){5}[\da-f]{2}\b", re.IGNORECASE)
_COORDINATES = re.compile(r"(?<![\d.])\d{1,2}\.\d{4,8}°? ?[NS]?, ?-?\d{1,3}\.\d{4,8}(?!\d|, ?-?\d)")
_USER = re.compile(
    r"(?:(?<=[^\n\t *] )@(?=[a-z])|/(?:home|Users)/|:\\{1,2}Users\\{1,2}|\bssh (?=[\w.-]{2,40}@)"
    r"|\b(?:username|login) (?=[a-z\d._]{6})|(?<![a-z])(?:user ?name|login|handle|user)(?: is | [\"'])"
    r"|\bmy (?:discord|psn|gamertag|insta(?:gram)?|ig|telegram|snap(?:chat)?|twitter|skype|steam|tiktok|venmo) is "
    r"|微信号?[是为:]? ?)"
    rf"(?P<name>[^\W{HAN}](?:[^\W{HAN}]|[.-]){{0,40}}[^\W{HAN}])(?![\w(\[@/]\()",
    re.IGNORECASE,
)
_PHONE = re.compile(
    r"(?<![\w.+-])(?:\+\d{1,3}(?:[ .-]?\(\d{1,4}\))?|\(\d{2,5}\))[ .-]?\d(?:[ .-]?\d){5,12}(?: ?(?:x|ext\.? ?)\d{1,6})?"
    r"|(?<![\w.-])(?:\d{1,3}[.-])?\d{3}[.-]\d{3}[.-]\d{4}(?: ?(?:x|ext\.? ?)\d{1,6})?"
)
_REGIONS = {"en": "US", "de": "DE", "fr": "FR", "es": "ES", "pt": "BR", "it": "IT", "nl": "NL", "ru": "RU", "zh": "CN"}


class EmailAddresses(Recognizer):
    def find(self, document: Document) -> Iterator[Found]:
        for pattern in _EMAIL, _SPOKEN_EMAIL:
            for address in pattern.finditer(document.spaced):
                if not document.follows(_IN_URL, address.start()) and not address[0].startswith("git@git"):
                    yield Found(*address.span(), Kind.EMAIL)


class PhoneNumbers(Recognizer):
    def find(self, document: Document) -> Iterator[Found]:
        text = document.spaced
        yield from (Found(*match.span(), Kind.NUMBER) for match in _PHONE.finditer(text))
        languages = {"en", *(passage.language for passage in document.passages)}
        for region in sorted(_REGIONS[language] for language in languages & _REGIONS.keys()):
            # The library is slow, so it reads only the runs that hold enough digits.
            for run in re.finditer(r".?\+?\(?\d(?:[ ()./-]{0,3}\d){6,}+(?: ?(?:x|ext\.? ?)\d+)?.?", text):
                for phone in PhoneNumberMatcher(run[0], region, Leniency.STRICT_GROUPING):
                    start, end = run.start() + phone.start, run.start() + phone.end
                    is_other = re.fullmatch(
                        r"\d+(?:\.\d+)?|\d\d?[./]\d\d?[./]\d{4}|\d{4} ?[-/] ?\d{2,4}", phone.raw_string
                    )
                    if not is_other and not is_quantity(text, start, end):
                        yield Found(start, end, Kind.NUMBER)


class NetworkAddresses(Recognizer):
    """Finds IP and MAC addresses, and map coordinates."""

    def find(self, document: Document) -> Iterator[Found]:
        text = document.spaced
        for address in _IP.finditer(text):
            if _names_a_host(address[0]) and not _is_version(document, address):
                yield Found(*address.span(), Kind.CODE)
        for pattern in _HARDWARE, _COORDINATES:
            yield from (Found(*match.span(), Kind.CODE) for match in pattern.finditer(text))


class UserNames(Recognizer):
    def find(self, document: Document) -> Iterator[Found]:
        for user in _USER.finditer(document.text):
            name = user["name"]
            is_unusual = zipf(name) < 3 or is_common_name(name)
            if is_unusual and is_user_name(name) and not document.code[user.start("name")]:
                yield Found(*user.span("name"), Kind.PERSON if name.isalpha() else Kind.CODE)


def _is_version(document: Document, address: re.Match[str]) -> bool:
    """Four small numbers are a version where the talk is of versions and not of networks."""
    around = document.text[max(0, address.start() - 80) : address.end() + 80]
    is_small = re.fullmatch(r"(?!10\.)[12]?\d(?:\.\d\d?){3}", address[0])
    is_version = is_small and _ABOUT_VERSIONS.search(around) and not _ABOUT_NETWORKS.search(around)
    return bool(is_version) or document.follows(_VERSION_BEFORE, address.start())


def _names_a_host(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return len(text) > 7 and not (address.is_loopback or _EVERYBODYS.fullmatch(text))
