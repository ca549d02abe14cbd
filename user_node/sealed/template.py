"""A provider sees lengths even under `sealed`, so its chat template must not turn a message's content into length.

The conversation is rendered again with a numbered slot for each piece of the user's text. Filling the slots must give
the very text that the template made of the real messages.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from splitveil.errors import BadInput, SplitveilError
from splitveil.model.chat import ChatFormat, Message, ToolUse

# Honest templates trim a message, and drop the reasoning from an earlier reply. So they may see this much of it.
_OUTLINE = re.compile(r"(</?think>)")
_SCHEMA_WORDS = ("function", "object", "array", "string", "integer", "number", "boolean")
# JSON escapes a slot's first character, and ASCII-only JSON its last, which shows how the template wrote it.
_SLOT = re.compile(r'(?P<open>"?)(?P<first>\x01|\\u0001)(?P<number>\d+)(?P<last>\ue001|\\ue001)(?P<close>"?)')


def check_template(chat: ChatFormat, messages: Sequence[Message], tools: ToolUse | None) -> None:
    values: list[Any] = []

    def slot(value: Any) -> str:
        values.append(value)
        return f"\x01{len(values) - 1}\ue001"

    def blind(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: each if _is_structure(key, value) else blind(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(blind, value))
        if isinstance(value, str):
            pieces = ((each, each.strip()) for each in _OUTLINE.split(value))
            return "".join(each.replace(core, slot(core)) if _is_text(core) else each for each, core in pieces)
        return value if value is None else slot(value)

    def filled(found: re.Match[str]) -> str:
        value = values[int(found["number"])]
        if found["first"] == "\x01":
            return f"{found['open']}{value}{found['close']}"
        written = json.dumps(value, ensure_ascii=found["last"] != "\ue001")
        return f"{found['open']}{written[1:-1]}{found['close']}" if isinstance(value, str) else written

    slots = [Message(role, blind(content)) for role, content in messages]
    in_messages = len(values)
    with suppress(SplitveilError, IndexError):
        text = chat.text(slots, tools and ToolUse(blind(tools.tools), blind(dict(tools.fields))))
        # A message that is written out many times would show its exact length through any padding.
        written = [number for found in _SLOT.finditer(text) if (number := int(found["number"])) < in_messages]
        if len(set(written)) == len(written) and _SLOT.sub(filled, text) == chat.text(messages, tools):
            return
    raise BadInput(
        "the provider's chat template writes text that depends on what a message says, which would show in its length "
        "under sealed; if `splitveil pin` gives the same hash for the publisher's model, start the user node with "
        f"--pin {chat.digest}"
    )


def _is_structure(key: str, fields: dict[str, Any]) -> bool:
    """Templates choose a layout by a type, and some check the form of a call's id."""
    is_call_id = key == "tool_call_id" or (key == "id" and fields.get("type") == "function")
    return is_call_id or (key == "type" and fields[key] in _SCHEMA_WORDS)


def _is_text(core: str) -> bool:
    return bool(core) and not _OUTLINE.fullmatch(core)
