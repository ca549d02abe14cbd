"""A request's texts in the order in which a split model's conversation holds them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from splitveil.model.chat import CALL, DEFINITION, ToolUse
from user_node.backend import OUTSIDE_HISTORY, MarkedMessage, SentMessage
from user_node.endpoint.texts import Texts
from user_node.messages.marks import Marked
from user_node.text import Outgoing
from user_node.upstream.events import Json


class Layout:
    """The tools' texts come first. Each message is then followed by the arguments of its calls."""

    def __init__(self, body: Json, texts: Texts) -> None:
        self._texts = texts
        numbers = {place.field.at: place.number for place in texts.places}
        sent = {number: None for at, number in numbers.items() if at[0] != "response_format"}
        self._slots: list[tuple[str, int | None]] = [
            (DEFINITION, number) for number in sent if texts.messages[number].role in OUTSIDE_HISTORY
        ]
        self._starts: dict[int, int] = {}
        for index, message in enumerate(body["messages"]):
            content = numbers.get(("messages", index, "content"))
            if content is not None or message["role"] != "system":
                self._starts[index] = len(self._slots)
                self._slots.append((message["role"], content))
            for call in range(len(message["tool_calls"])):
                self._slots.append(
                    (CALL, numbers.get(("messages", index, "tool_calls", call, "function", "arguments")))
                )
        self.messages = [
            MarkedMessage(role, Marked("") if number is None else texts.messages[number].marked)
            for role, number in self._slots
        ]

    def ordered(self, hidden: Sequence[SentMessage]) -> list[SentMessage]:
        """Takes the texts in the order of `Texts.messages`."""
        return [
            SentMessage(role, Marked(""), Outgoing("")) if number is None else hidden[number]._replace(role=role)
            for role, number in self._slots
        ]

    def filled(
        self, history: Sequence[SentMessage], hidden: Sequence[SentMessage] | None
    ) -> tuple[Json, ToolUse | None]:
        """Gives the body as it is hidden, and what the chat template needs besides the messages' contents."""
        texts = list(hidden or (SentMessage(*each, Outgoing(each.marked.text)) for each in self._texts.messages))
        for (_, number), message in zip(self._slots, history, strict=True):
            if number is not None:
                texts[number] = message
        body = self._texts.filled(texts)[0]
        fields = {at: own for index, at in self._starts.items() if (own := _fields(body["messages"][index]))}
        return body, ToolUse(body.get("tools"), fields) if fields or "tools" in body else None


def _fields(message: Json) -> Json:
    calls = [call | {"function": _parsed(call["function"])} for call in message["tool_calls"]]
    own = {name: value for name, value in (message | {"tool_calls": calls}).items() if value}
    return {name: value for name, value in own.items() if name not in ("role", "content")}


def _parsed(function: Json) -> Json:
    """Templates take a call's arguments as an object."""
    arguments: Any = function["arguments"] or {}
    with suppress(TypeError, ValueError):
        arguments = json.loads(arguments)
    return function | {"arguments": arguments}
