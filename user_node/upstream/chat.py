"""Reading a chat completion. Servers differ in what they leave out, and some stream or not whatever they are asked."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

from user_node.backend import ReplyInfo
from user_node.upstream import failures
from user_node.upstream.server import Answer, Json

PATH = "/chat/completions"
# Servers have words of their own for the API's. Any other reason, such as `error` or `abort`, is a failure.
_FINISHES = {
    **dict.fromkeys(("stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "safety", "recitation", "refusal"), "content_filter"),
}
_AFTER_A_CALL = {"tool_calls": "tool_calls", "tool_use": "tool_calls", "function_call": "function_call"}
_SAID_ONCE = frozenset({"role", "type", "id", "name", "format"})


class _Delta(BaseModel):
    content: str | list[Json] | None = None
    refusal: str | None = None
    tool_calls: list[Json] | None = None


class _Choice(BaseModel):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: Json | None = None


def chunks(answer: Answer) -> Iterator[Json]:
    """Yields the reply as chunks in which every choice and call has its index, and every choice comes to a finish."""
    is_open: dict[int, bool] = {}
    calls: dict[int, dict[object, int]] = {}
    for event in answer.events:
        if event is None:
            if unfinished := [index for index in is_open if is_open[index]]:
                yield {"choices": [{"index": index, "delta": {}, "finish_reason": "stop"} for index in unfinished]}
            is_open = dict.fromkeys(is_open, False)
            break
        try:
            _Chunk.model_validate(event, strict=True)
        except ValidationError:
            raise answer.malformed() from None
        event["choices"] = event.get("choices") or []
        for place, choice in enumerate(event["choices"]):
            if choice.get("error"):
                raise failures.reported(answer.name, choice)
            index = choice["index"] = place if choice.get("index") is None else choice["index"]
            message = choice.pop("message", None)
            delta = choice["delta"] = choice.get("delta") or message or {}
            if delta.get("tool_calls") or delta.get("function_call"):
                _number_calls(delta.get("tool_calls") or [], calls.setdefault(index, {}))
            known, reason = _FINISHES | (_AFTER_A_CALL if index in calls else {}), choice.get("finish_reason")
            if reason and reason.lower() not in known:
                raise failures.unfinished(answer.name, reason)
            choice["finish_reason"] = known[reason.lower()] if reason else None
            is_open[index] = is_open.get(index, True) and not reason
        yield event
    if not is_open or any(is_open.values()):
        raise answer.broken_off()


def merged(pieces: Iterable[Json]) -> Json:
    """Joins chunks into a whole completion."""
    whole: Json = {}
    choices: dict[int, Json] = {}
    for chunk in pieces:
        whole |= {name: value for name, value in chunk.items() if value is not None and name != "obfuscation"}
        for choice in chunk["choices"]:
            empty = {"index": choice["index"], "message": {"role": "assistant", "content": None, "refusal": None}}
            own = choices.setdefault(choice["index"], empty | {"logprobs": None})
            _add(own, {"message": choice["delta"], "logprobs": choice.get("logprobs")})
            own |= {name: value for name, value in choice.items() if value and name not in ("delta", "logprobs")}
    for message in (choice["message"] for choice in choices.values()):
        for call in message.get("tool_calls") or ():
            del call["index"]
        has_other = message["refusal"] or message.get("tool_calls") or message.get("function_call")
        message["content"] = message["content"] or (None if has_other else "")
    return {"usage": None} | whole | {"object": "chat.completion", "choices": [choices[at] for at in sorted(choices)]}


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return content or ""


def count_tokens(event: Json, outcome: ReplyInfo) -> None:
    """Takes the counts from an event of any of the APIs."""
    holder = next((event[name] for name in ("response", "message") if isinstance(event.get(name), dict)), event)
    if isinstance(usage := holder.get("usage"), dict):
        counts = {name: count for name, count in usage.items() if isinstance(count, int)}
        outcome.prompt_tokens = counts.get("prompt_tokens", counts.get("input_tokens", outcome.prompt_tokens))
        outcome.reply_tokens = counts.get("completion_tokens", counts.get("output_tokens", outcome.reply_tokens))


def _number_calls(calls: list[Json], numbers: dict[object, int]) -> None:
    """A call without an index is known by its id, and with neither it goes on from the last."""
    for call in calls:
        if not isinstance(call.get("index"), int):
            last = max(len(numbers) - 1, 0)
            call["index"] = numbers.setdefault(str(call["id"]), len(numbers)) if call.get("id") else last


def _add(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        old = whole.get(name)
        if isinstance(value, dict) and isinstance(old, dict):
            _add(old, value)
        elif isinstance(value, list) or (isinstance(old, list) and isinstance(value, str)):
            whole[name] = _joined_lists(*map(_as_list, (old, value))) if old else value
        elif isinstance(value, str) and isinstance(old, str) and name not in _SAID_ONCE:
            whole[name] = old + value
        elif value or old is None:
            whole[name] = value


def _as_list(value: Any) -> list[Any]:
    """Content may begin as text and go on as parts."""
    if isinstance(value, list):
        return value
    return [{"type": "text", "text": value}] if value else []


def _joined_lists(old: list[Any], new: list[Any]) -> list[Any]:
    for item in new:
        if old and isinstance(item, dict) and (twin := _continued_by(item, old)) is not None:
            _add(twin, item)
        else:
            old.append(item)
    return old


def _continued_by(item: Json, earlier: list[Any]) -> Json | None:
    """An item goes on from the one with its index, and a bare part of the content from the last, if of its type."""
    kind, objects = item.get("type"), [each for each in earlier if isinstance(each, dict)]
    if "index" not in item:
        objects = objects[-1:] if kind in ("text", "thinking") and len(item) == 2 else []
    alike = (each for each in objects if each.get("index") == item.get("index") and kind in (None, each.get("type")))
    return next(alike, None)
