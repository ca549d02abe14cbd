"""Reading a script. All of it is checked before anything is sent."""

import json
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from splitveil.errors import BadInput, explain
from splitveil.files import NOT_JSON_LINES, read_text
from user_node.marks import parse_marks
from user_node.settings import ConversationSettings
from user_node.standin.policy import Policy

Where = tuple[str | int, ...]
# Public data sets label their lines with these.
_BOOKKEEPING = ("id", "question_id", "category", "reference", "task")
_YAML_SLIPS = {
    "it is inside a code fence": re.compile(r"^```", re.MULTILINE),
    "it has a tab or a no-break space where a space belongs": re.compile(r"^ *(- *)?(\w+:)?[\t\xa0]", re.MULTILINE),
}


class Scripted(NamedTuple):
    settings: ConversationSettings
    turns: list[str]


class _Choices(BaseModel):
    # A least length has pydantic read each text, and so refuse half of a surrogate pair.
    model_config = ConfigDict(extra="forbid", str_min_length=0)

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
    model_config = ConfigDict(str_min_length=0)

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
        if problem["type"] == "string_unicode":
            raise refusal(problem["loc"], "a text holds half of a surrogate pair") from None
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
            if not parse_marks(text).text.strip():
                raise BadInput("a message is empty")
        except BadInput as error:
            raise refusal(where, str(error)) from None
    if "policy" in choices and "policy" not in overrides:
        beside = path.parent / choices["policy"]
        choices["policy"] = Policy.load(str(beside) if beside.is_file() else choices["policy"])
    said = "\n".join((system | turns).values())
    choices |= {"watch": [_as_spelt_in(said, value) for value in script.watch + conversation.watch], "index": index}
    settings = ConversationSettings.model_validate({"name": f"conversation-{index + 1}"} | choices | overrides)
    return Scripted(settings, list(turns.values()))


def _as_spelt_in(said: str, value: str) -> str:
    """An accent can be stored with its letter or apart. Turns are sent as written, so a watched value follows them."""
    forms = (value, unicodedata.normalize("NFC", value), unicodedata.normalize("NFD", value))
    return next((form for form in forms if form.strip().casefold() in said.casefold()), value)


def _json_lines(path: Path) -> tuple[Any, dict[Where, int]]:
    conversations: list[Any] = []
    lines: dict[Where, int] = {(): 1}

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise BadInput(f"{path}, line {number}: a key is given twice")
        return dict(pairs)

    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                # Numbers stay text, or the turn 1.10 would be sent as 1.1.
                entry = json.loads(line, parse_float=str, parse_int=str, object_pairs_hook=without_repeats)
            except (json.JSONDecodeError, RecursionError):
                raise BadInput(f"{path}, line {number}: {NOT_JSON_LINES}") from None
            if isinstance(entry, dict):
                entry = {key: value for key, value in entry.items() if key not in _BOOKKEEPING and value is not None}
            lines["conversations", len(conversations)] = number
            conversations.append(entry)
    return {"conversations": conversations} if conversations else None, lines


def _yaml(path: Path) -> tuple[Any, dict[Where, int]]:
    lines: dict[Where, int] = {}
    text = read_text(path)

    def convert(node: yaml.Node, where: Where) -> Any:
        """Scalars stay text, since YAML would read the turn 0123 as 83, and `no` as false."""
        lines[where] = node.start_mark.line + 1
        if isinstance(node, yaml.ScalarNode):
            if _loses_words(node, text):
                raise BadInput(
                    f"{path}, line {lines[where]}: YAML would drop words at a ! or #; put the text in quotes"
                )
            # JSON writes an emoji as two escapes, and YAML reads them apart.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if len(where) > 5:
            return None
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*where, index)) for index, item in enumerate(node.value)]
        entries: dict[str, Any] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            if name in entries:
                raise BadInput(f"{path}, line {key.start_mark.line + 1}: a key is given twice")
            if not value.tag.endswith(":null"):
                entries[name] = convert(value, (*where, name))
        return entries

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise BadInput(f"{path}{_what_is_wrong(text, error)}") from None
    return root and convert(root, ()), lines


def _loses_words(node: yaml.ScalarNode, text: str) -> bool:
    """Unquoted, `Order #4417 is late` ends in a comment, and `!urgent call me` begins with a tag."""
    commented = not node.style and re.compile(r" #\w").match(text, node.end_mark.index)
    return bool(commented) or node.tag.startswith("!")


def _what_is_wrong(text: str, error: Exception) -> str:
    mark = getattr(error, "problem_mark", None)
    for cause, slip in _YAML_SLIPS.items():
        # The parser may stumble only on the line after the slip.
        for found in slip.finditer(text):
            if mark and (line := text.count("\n", 0, found.start())) in (mark.line - 1, mark.line):
                return f", line {line + 1}: not valid YAML ({cause})"
    # The parser quotes an alias or a tag, which here is a word of the user's.
    problem = re.sub(r" '[^' ]{3,}'$", "", getattr(error, "problem", None) or "a stray character")
    return f"{f', line {mark.line + 1}' if mark else ''}: not valid YAML ({problem})"
