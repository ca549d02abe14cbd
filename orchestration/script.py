"""Reading a script. All of it is checked before anything is sent."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from splitveil.errors import BadInput, explain
from splitveil.files import read_text
from user_node.marks import parse_marks
from user_node.settings import ConversationSettings
from user_node.standin.policy import Policy

Where = tuple[str | int, ...]
# Public data sets label their lines with these.
_BOOKKEEPING = ("id", "question_id", "category", "reference", "task")


class Scripted(NamedTuple):
    settings: ConversationSettings
    turns: list[str]


class _Choices(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    scheme: str | None = None
    policy: str | None = None
    system: str | None = None
    watch: list[str] = []
    max_new_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=100)
    top_p: float | None = Field(None, ge=1e-6, le=1)
    wire: Literal["bfloat16", "float16"] | None = None
    seed: int | None = None


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class _Conversation(_Choices):
    name: str | None = None
    turns: list[str] = []
    messages: list[_Message] = []


class _Script(_Choices):
    conversations: list[_Conversation] = Field(min_length=1)


def read_script(path: Path, overrides: dict[str, Any]) -> list[Scripted]:
    """`overrides` are the command line's choices, which beat the script's."""
    data, lines = _json_lines(path) if path.suffix.lower() in (".jsonl", ".ndjson") else _yaml(path)

    def refusal(where: Where, reason: str) -> BadInput:
        line = next(lines[where[:size]] for size in range(len(where), -1, -1) if where[:size] in lines)
        return BadInput(f"{path}, line {line}: {reason}")

    if not isinstance(data, dict):
        raise BadInput(f"{path}: a script needs `conversations`, a list in which each has `turns`")
    try:
        script = _Script.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        hint = " (put text that holds a colon in quotes)" * (problem["type"] == "string_type")
        raise refusal(problem["loc"], explain(error) + hint) from None
    scripted = [_resolve(script, index, path, overrides, refusal) for index in range(len(script.conversations))]
    named: set[str] = set()
    for index, (settings, _) in enumerate(scripted):
        if settings.name in named:
            raise refusal(("conversations", index), "two conversations have this name")
        named.add(settings.name)
    return scripted


def _resolve(
    script: _Script, index: int, path: Path, overrides: dict[str, Any], refusal: Callable[[Where, str], BadInput]
) -> Scripted:
    conversation, here = script.conversations[index], ("conversations", index)
    choices = script.model_dump(exclude_none=True, exclude={"conversations"})
    choices |= conversation.model_dump(exclude_none=True, exclude={"turns", "messages"})
    turns: dict[Where, str] = {(*here, "turns", number): turn for number, turn in enumerate(conversation.turns)}
    if turns and conversation.messages:
        raise refusal(here, "a conversation has `turns` or `messages`, not both")
    for number, message in enumerate(conversation.messages):
        if message.role == "user":
            turns[(*here, "messages", number)] = message.content
        elif message.role == "system" and number == 0:
            choices["system"] = message.content
        elif message.role == "system":
            raise refusal((*here, "messages", number), "a system message must come first")
    if not turns:
        raise refusal(here, "a conversation needs `turns`, or `messages` with one from the user")
    system = {(*here, "system"): choices["system"]} if choices.get("system") else {}
    for where, text in (system | turns).items():
        try:
            if not parse_marks(text).text.encode().strip():
                raise BadInput("a message is empty")
        except BadInput as error:
            raise refusal(where, str(error)) from None
        except UnicodeEncodeError:
            raise refusal(where, "a message holds half of a surrogate pair") from None
    if "policy" in choices and "policy" not in overrides:
        beside = path.parent / choices["policy"]
        choices["policy"] = Policy.load(str(beside) if beside.is_file() else choices["policy"])
    choices |= {"watch": script.watch + conversation.watch, "index": index}
    settings = ConversationSettings.model_validate({"name": f"conversation-{index + 1}"} | choices | overrides)
    return Scripted(settings, list(turns.values()))


def _json_lines(path: Path) -> tuple[Any, dict[Where, int]]:
    conversations: list[Any] = []
    lines: dict[Where, int] = {(): 1}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                entry = json.loads(line)
            except json.JSONDecodeError as error:
                raise BadInput(f"{path}, line {number}: not JSON ({error.msg})") from None
            if isinstance(entry, dict):
                entry = {key: value for key, value in entry.items() if key not in _BOOKKEEPING}
            lines["conversations", len(conversations)] = number
            conversations.append(entry)
    return {"conversations": conversations}, lines


def _yaml(path: Path) -> tuple[Any, dict[Where, int]]:
    lines: dict[Where, int] = {}

    def convert(node: yaml.Node, where: Where) -> Any:
        """Scalars stay text, since YAML would read the turn 0123 as 83, and `no` as false."""
        lines[where] = node.start_mark.line + 1
        if isinstance(node, yaml.ScalarNode) or len(where) > 5:
            return node.value if isinstance(node.value, str) else None
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*where, index)) for index, item in enumerate(node.value)]
        entries: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value)
            if name in entries:
                raise BadInput(f"{path}, line {key.start_mark.line + 1}: a key is given twice")
            if not value.tag.endswith(":null"):
                entries[name] = convert(value, (*where, name))
        return entries

    try:
        root = yaml.compose(read_text(path), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise BadInput(f"{path}{place}: not valid YAML ({getattr(error, 'problem', 'a stray character')})") from None
    return root and convert(root, ()), lines
