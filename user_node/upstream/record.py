"""Exactly what went to an upstream server and came back, beside the truth that an audit scores it against."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from user_node.journal import Journal
from user_node.marks import Span
from user_node.settings import ConversationSettings
from user_node.text import Swap

FORMAT = 1


class Real(BaseModel):
    """Behind one of a request's messages."""

    text: str
    marked: list[Span]
    swaps: list[Swap]
    generated: bool


class Request(BaseModel):
    """Written before it leaves."""

    kind: Literal["request"] = "request"
    id: str
    url: str
    body: str
    conversation: str  # shared by all requests that use one set of stand-ins
    settings: ConversationSettings
    real: list[Real]


class Response(BaseModel):
    kind: Literal["response"] = "response"
    id: str  # its request's
    status: int | None = None  # None if no answer came
    body: str = ""  # as far as it was read
    text: str = ""  # the model's words in it
    restored: str = ""


_LINE = TypeAdapter[Request | Response](Annotated[Request | Response, Field(discriminator="kind")])


class Record(Journal):
    def __init__(self, path: Path) -> None:
        super().__init__(path, FORMAT)

    def add(self, line: Request | Response) -> None:
        self.append(line.model_dump(mode="json"))

    def read(self) -> Iterator[Request | Response | int]:
        """A damaged line comes as its number."""
        with self.path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    yield from [_LINE.validate_json(line)] if line.strip() else []
                except ValidationError:
                    yield number
