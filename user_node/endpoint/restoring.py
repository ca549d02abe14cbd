"""Restoring a reply of any API, event by event."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from user_node.conversation import REFUSED
from user_node.endpoint.apis.api import UNREADABLE, Api, Channel, Form, Path
from user_node.endpoint.texts import as_issued
from user_node.endpoint.walk import Field, Walk, is_envelope
from user_node.messages.json_text import to_json, value_at
from user_node.reply_text import ReplyText
from user_node.standin.request import Request
from user_node.upstream.server import Json


class Said(NamedTuple):
    text: ReplyText
    is_refusal: bool


class _Open(NamedTuple):
    text: ReplyText
    field: Field  # where its last piece lay
    event: Json  # the event with that piece


class Restoring:
    def __init__(
        self,
        api: Api,
        step: Request,
        renamed: Mapping[str, str],
        stops: Sequence[str],
        warn: Callable[[Sequence[str]], None],
    ) -> None:
        self._api, self._step, self._renamed, self._stops, self._warn = api, step, renamed, stops, warn
        self._walk = Walk(api, self._restored, in_reply=True)
        self._open: dict[Channel, _Open] = {}
        self._pieces: dict[Channel, tuple[Field, str, str]] = {}  # those of unknown fields, as written and as shown
        self._stopped: set[Channel] = set()
        self._issued: set[str] = set()
        self._newly_issued: set[str] = set()
        self._event: Json = {}
        self._in_pieces = False
        self.said: dict[tuple[str, bool], Said] = {}  # by the model's words, and whether they are a tool's arguments

    def events(self, event: Json, *, in_pieces: bool) -> Iterator[Json]:
        """Yields the event with its real values, after any that carry text which was held back until now."""
        self._event, self._in_pieces = event, in_pieces
        self._api.stop(event, self._stopped)
        if self._api.repeats_reply(event):
            self._step.restart_reply()
        restored, ended, earlier = self._walk.reply(event), self._api.closes(event), []
        for channel in [each for each in self._open if any(each[: len(end)] == end for end in ended)]:
            text, field, last = self._open.pop(channel)
            rest = self._finish(text, field, channel)
            if last is event:
                value_at(restored, field.at[:-1])[field.at[-1]] += rest
            elif rest:
                earlier.append(_carrying(last, field.at, rest))
        for channel in [each for each in self._pieces if any(each[: len(end)] == end for end in ended)]:
            field, *joined = self._pieces.pop(channel)
            self._step.keep_field(*map(field.labelled, joined))
        self._api.stop(restored, self._stopped)
        # A client may send its next request as soon as it has this event.
        if fresh := self._newly_issued - self._issued:
            self._step.keep_issued(fresh)
            self._issued |= fresh
        yield from (*earlier, restored)

    def close(self) -> None:
        """Remembers what the client got of a reply that broke off. It got nothing of a call that is still open."""
        for text, field, _ in self._open.values():
            if field.form != Form.CALL:
                shown = text.shown
                text.finish()
                self._keep(text, field, shown)
        self._open.clear()

    def _restored(self, field: Field, value: Any) -> Any:
        form = field.form
        if (name := as_issued(field, value)) and not (isinstance(value, str) and value in self._renamed):
            self._newly_issued.add(name)
        if form == Form.KEY or form in UNREADABLE:
            return value
        if field.is_labelled(value):
            return self._labelled(field, value)
        if not isinstance(value, str):
            return from_json(self._whole(field, to_json(value), None, is_parsed=True)) if value else value
        if form in (Form.NAME, Form.ID, Form.OPAQUE):
            # Under any other role, the model's words would come back as the user's and be hidden afresh.
            is_author = field.at == ("role",) or field.at[-2:] in (("message", "role"), ("delta", "role"))
            return "assistant" if is_author else self._renamed.get(value, value)
        channel = self._api.channel(self._event, field.at)
        if channel is None or not self._in_pieces:
            return self._whole(field, value, channel) if value else value
        text = self._open[channel].text if channel in self._open else self._start(field, channel)
        self._open[channel] = _Open(text, field, self._event)
        piece = text.feed(value)
        if text.stopped:
            self._stopped.add(channel)
        return piece

    def _labelled(self, field: Field, value: Any) -> Any:
        """Such a field is more often a label than the model's words, so no piece of it is held back."""
        written, text = value if isinstance(value, str) else to_json(value), ReplyText(self._step.restorer())
        shown = written if isinstance(value, int | float) else text.feed(written) + text.finish()
        if shown != written:
            self._warn(text.warnings())
            self.said[written, False] = Said(text, False)
        restored = shown if isinstance(value, str) else from_json(shown)
        if not is_envelope(field.at[:-1]):
            self._step.keep_field(field.labelled(value), field.labelled(restored))
            if isinstance(value, str) and self._in_pieces and (channel := self._api.channel(self._event, field.at)):
                _, *earlier = self._pieces.get(channel, (field, "", ""))
                self._pieces[channel] = field, earlier[0] + written, earlier[1] + shown
        return restored

    def _whole(self, field: Field, written: str, channel: Channel | None, *, is_parsed: bool = False) -> str:
        """Some streams repeat a text once it is whole, and must then give the same again."""
        if channel is None and (known := self.said.get((written, field.form == Form.CALL))):
            self._keep(text := known.text, field, text.shown)
        else:
            (text := self._start(field, channel)).feed(written)
            self._finish(text, field, channel)
        if is_parsed:
            self._step.keep_call(text.shown)
        return text.shown

    def _start(self, field: Field, channel: Channel | None) -> ReplyText:
        if field.form == Form.CALL:
            return ReplyText(self._step.arguments_restorer())
        return ReplyText(self._step.restorer(), self._stops if channel and channel[1:] == ("content",) else ())

    def _finish(self, text: ReplyText, field: Field, channel: Channel | None) -> str:
        rest = text.finish()
        if channel and text.stopped:
            self._stopped.add(channel)
        if text.sent:
            self._warn([*text.warnings(), REFUSED] if field.label == "refusal" else text.warnings())
            self._keep(text, field, text.shown)
        return rest

    def _keep(self, text: ReplyText, field: Field, shown: str) -> None:
        self.said[text.sent, field.form == Form.CALL] = Said(text, field.label == "refusal")
        self._step.keep_reply(text.restorer, shown)
        if field.form == Form.CALL:
            self._step.keep_call(shown)


def _carrying(event: Json, at: Path, text: str) -> Json:
    """Makes an event like this one, whose only piece is `text`."""

    def along(value: Any, path: Path) -> Any:
        if not path:
            return text
        inner = along(value[path[0]], path[1:])
        if isinstance(value, list):
            return [inner]
        kept = {name: value[name] for name in ("index", "type") if name in value}
        return kept | ({"finish_reason": None} if "finish_reason" in value else {}) | {path[0]: inner}

    made: Json = {name: value for name, value in event.items() if name != "usage"} | along(event, at)
    # A block's opening may hold its first piece, and must not come twice.
    if made.get("type") == "content_block_start":
        return {
            "type": "content_block_delta",
            "index": made.get("index"),
            "delta": {"type": f"{at[1]}_delta", str(at[1]): text},
        }
    return made | ({"logprobs": []} if made.get("logprobs") else {})
