"""The kinds of value that are hidden. A value's stand-in is of its kind."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    PERSON = "person"
    PLACE = "place"
    ORGANISATION = "organisation"
    ADDRESS = "address"
    EMAIL = "email"
    URL = "url"
    NUMBER = "number"
    DATE = "date"
    CODE = "code"  # a credential, or an identifier with letters in it
    PASSAGE = "passage"  # too long to swap word by word


WORDED = frozenset({Kind.PERSON, Kind.PLACE, Kind.ORGANISATION, Kind.ADDRESS})
OPAQUE = frozenset({Kind.EMAIL, Kind.URL, Kind.CODE, Kind.PASSAGE})  # the stand-in keeps nothing of the value's form


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind
