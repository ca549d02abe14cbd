"""The interface of every detector, built in or from a plugin."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import IntEnum

from user_node.standin.detect.reading.document import Document
from user_node.standin.kinds import Found, Kind

__all__ = ["Document", "Found", "Kind", "Recognizer", "Stage"]


class Stage(IntEnum):
    """This is the order in which recognizers run. Each can read what earlier stages found, in `Document.found`."""

    VALUES = 0  # Structure, patterns and checksums settle these without a model.
    OPAQUE = 1
    NAMES = 2  # Under `default`, the well-known ones among these are sent.
    ADDRESSES = 3
    DATES = 4


class Recognizer(ABC):
    """It finds one sort of private value. It keeps no state, since requests on several threads share it."""

    stage = Stage.VALUES

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def find(self, document: Document) -> Iterable[Found]:
        """Gives spans of `document.text`, in any order. They may overlap."""
