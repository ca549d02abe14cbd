"""The endpoint in front of a split model: from a request to a turn of the conversation that it belongs to."""

import json
import secrets
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from user_node.backend import MarkedMessage, ReplyOptions, SentMessage
from user_node.client import Client
from user_node.endpoint.errors import unsupported, validated
from user_node.endpoint.exchange import Exchange
from user_node.endpoint.idle import Idle
from user_node.endpoint.split_calls import check_template, forced_call
from user_node.endpoint.split_history import Layout
from user_node.endpoint.split_reply import SplitReply
from user_node.endpoint.split_request import SplitRequest
from user_node.endpoint.texts import Texts
from user_node.messages.json_text import to_json
from user_node.messages.marks import Marked
from user_node.rng import KeyedRandom
from user_node.settings import ConversationSettings, is_sealed
from user_node.split.constraint import NO_LOGITS
from user_node.split.conversation import SplitConversation
from user_node.standin.request import Request
from user_node.standin.scope.vault import Vault
from user_node.standin.step import StandIns
from user_node.upstream.events import DONE, PAUSE, Event, Json

MOST_IDLE, IDLE_SECONDS = 16, 300


class Completions:
    def __init__(self, client: Client, scheme: str, vault: Vault) -> None:
        self._client, self._scheme = client, client.scheme(scheme)
        # A finisher writes in sight of the real text, so a reply that a client sent back could tell of a secret.
        assert not self._scheme.finisher
        self._vault = vault
        self._idle = Idle(MOST_IDLE, IDLE_SECONDS)
        client.when_full(self._idle.make_room)

    def close(self) -> None:
        self._idle.close()

    def respond(self, exchange: Exchange) -> Generator[Event, None, None]:
        # A tokenizer takes no half of a surrogate pair.
        whole = to_json(exchange.body).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        request = validated(SplitRequest, json.loads(whole))
        body, scope, policy = self._checked(request), exchange.scope, exchange.settings.policy
        step = None
        if self._scheme.text_step is StandIns:
            step = Request(policy, self._vault.scope(scope, record=exchange.settings.record))
        texts = Texts(exchange.api, body, marks=exchange.marks, send_unread=(), step=step)
        layout = Layout(body, texts)
        messages, roles = layout.messages, [role for role, _ in layout.messages]
        settings = _chosen(exchange.settings, request, exchange.conversation_name(messages))
        if is_sealed(self._scheme.name):  # It reads in its settings what may run in the clear.
            public = roles[0] == "system" and messages[0].marked.is_public
            settings.marks = exchange.marks
            settings.system = f"<public>{messages[0].marked.text}</public>" if public else None
        answered = max((number + 1 for number, role in enumerate(roles) if role == "assistant"), default=0)
        conversation = self._idle.take(exchange.digest(messages[:answered])) or self._client.open(settings)
        follow_up = None
        try:
            conversation.backend.check_size(messages)
            exchange.warn(texts.warnings)
            with exchange.cancellable(), texts.naming_the_field():
                hidden = step and step.hide(texts.messages, KeyedRandom.fresh(), lambda _: exchange.check_wanted())
            ordered = layout.ordered(hidden) if hidden else None
            if conversation.turns and not self._goes_on_to(conversation, messages, ordered, settings):
                conversation.close()
                conversation = self._client.open(settings)
            history = self._history(conversation, messages, ordered)
            sent, tools = layout.filled(history, hidden or None)
            forced = [sent["tools"][index] for index in request.must_call()]
            schema = forced_call(forced) if forced else sent.get("response_format", {}).get("schema")
            options = ReplyOptions(request.max_completion_tokens or request.max_tokens, request.stop, tools, schema)
            exchange.note_hidden(hidden or history)
            pairs = zip(sent.get("tools", ()), body.get("tools", ()), strict=True)
            names = {one["function"]["name"]: real["function"]["name"] for one, real in pairs}
            reply = SplitReply(conversation, step, names, exchange.warn, in_parallel=request.parallel_tool_calls)
            head: Json = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion.chunk"}
            head |= {"created": int(time.time()), "model": self._client.models()[0]}
            exchange.streams, calls = request.stream, list[Json]()
            exchange.check_wanted()
            with closing(reply.deltas(history, options)) as deltas:
                yield from _chunks(head, deltas) if request.stream else ()
                for delta in deltas:
                    exchange.check_wanted()
                    calls += delta.get("tool_calls", ())
            if reply.finish != "tool_calls":
                follow_up = exchange.digest([*messages, MarkedMessage("assistant", Marked(reply.shown))])
        finally:
            if follow_up:
                self._idle.put(follow_up, conversation)
            else:
                conversation.close()
        exchange.has_ended = True
        if not request.stream:
            yield Event.of(_whole(head, reply, calls) | exchange.notes())
            return
        yield _chunk(head | exchange.notes(), {}, reply.finish)
        if request.stream_options.include_usage:
            yield Event.of(head | {"choices": [], "usage": reply.usage})
        yield Event(DONE)

    def _checked(self, request: SplitRequest) -> Json:
        body, scheme = request.with_text(), self._scheme
        if (request.must_call() or "response_format" in body) and not scheme.protocol:
            raise unsupported(
                "tool_choice" if request.must_call() else "response_format", f" under {scheme.name}: {NO_LOGITS}"
            )
        if "tools" in body:
            check_template(self._client.client_model.chat, "tools")
        for number, message in enumerate(body["messages"]):
            if message["role"] == "tool" or message["tool_calls"]:
                field = "role" if message["role"] == "tool" else "tool_calls"
                check_template(self._client.client_model.chat, f"messages.{number}.{field}")
                break
        return body

    def _goes_on_to(
        self,
        conversation: SplitConversation,
        messages: Sequence[MarkedMessage],
        hidden: Sequence[SentMessage] | None,
        settings: ConversationSettings,
    ) -> bool:
        for earlier, message, again in zip(
            conversation.history, messages, hidden or conversation.history, strict=False
        ):
            is_marked_alike = earlier.generated or earlier.marked == message.marked
            if not (earlier.outgoing.text == again.outgoing.text and is_marked_alike):
                return False
        return conversation.settings.model_dump() == settings.model_dump()

    def _history(
        self, conversation: SplitConversation, messages: Sequence[MarkedMessage], hidden: Sequence[SentMessage] | None
    ) -> list[SentMessage]:
        """Without `hidden` from the vault, the scheme's own text step hides what the conversation does not hold yet."""
        count = len(conversation.history)
        if hidden is None:
            outgoing = conversation.text_step.hide_together([each.marked for each in messages[count:]])
            added = [SentMessage(*each, sent) for each, sent in zip(messages[count:], outgoing, strict=True)]
        else:
            added = list(hidden[count:])
        return [*conversation.history, *added]


def _chosen(settings: ConversationSettings, request: SplitRequest, name: str) -> ConversationSettings:
    chosen = {"name": name, "seed": request.seed, "temperature": request.temperature}
    return settings.model_copy(update=chosen | ({} if request.top_p is None else {"top_p": max(request.top_p, 1e-6)}))


def _chunks(head: Json, deltas: Iterator[Json]) -> Iterator[Event]:
    yield _chunk(head, {"role": "assistant", "content": ""} | next(deltas, {}))
    yield PAUSE
    for delta in deltas:
        yield from (_chunk(head, delta), PAUSE)


def _chunk(head: Json, delta: Json, finish: str | None = None) -> Event:
    return Event.of(head | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]})


def _whole(head: Json, reply: SplitReply, calls: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": reply.shown or (None if calls else ""), "refusal": None}
    if calls:
        message["tool_calls"] = [{name: value for name, value in call.items() if name != "index"} for call in calls]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reply.finish}
    return head | {"object": "chat.completion", "choices": [choice], "usage": reply.usage}
