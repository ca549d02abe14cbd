"""The backend that sends a conversation's hidden text to an upstream server."""

import json
import secrets
from collections.abc import Callable, Generator, Sequence
from typing import Any

from user_node.backend import Backend, MarkedMessage, ReplyInfo, ReplyOptions, SentMessage, with_refusal
from user_node.messages.marks import check_characters
from user_node.records.upstream import Real, Request, Response, UpstreamRecord
from user_node.settings import ConversationSettings
from user_node.text import Outgoing
from user_node.upstream import chat
from user_node.upstream.server import Server


class UpstreamBackend(Backend):
    counts_tokens = False

    def __init__(
        self,
        settings: ConversationSettings,
        name: str,
        fields: Callable[[], dict[str, Any]],
        server: Server,
        record: UpstreamRecord | None,
    ) -> None:
        """`fields` go in each request."""
        self._settings, self._name, self._fields, self._server, self._record = settings, name, fields, server, record
        self._body, self._received = "", Response(id="")

    def close(self) -> None:
        """The server keeps nothing open between turns."""

    def check_size(self, messages: Sequence[MarkedMessage]) -> None:
        check_characters(sum(len(each.marked.text) for each in messages))

    def open_turn(self, history: Sequence[SentMessage], turn: int, options: ReplyOptions) -> None:
        body: dict[str, Any] = dict(self._fields())
        body["messages"] = [{"role": each.role, "content": each.outgoing.text} for each in history]
        self._body = json.dumps(body | {"stream": True, "stream_options": {"include_usage": True}})
        self._received = Response(id=secrets.token_hex(8))
        if self._record:
            request = Request(
                id=self._received.id,
                url=self._server.url + chat.PATH,
                body=self._body,
                conversation=self._name,
                settings=self._settings,
                real=[Real.behind(each) for each in history],
            )
            self._record.add(request)

    def reply(self, outcome: ReplyInfo) -> Generator[str, None, None]:
        content, finish = "", ""
        with self._server.call(chat.PATH, self._body, self._received) as answer:
            for chunk in chat.chunks(answer):
                chat.count_tokens(chunk, outcome)
                for choice in chunk["choices"][:1]:
                    content += (piece := chat.text_of(choice["delta"].get("content")))
                    outcome.refusal += choice["delta"].get("refusal") or ""
                    self._received.text = with_refusal(content, outcome.refusal)
                    finish = choice["finish_reason"] or finish
                    yield piece
        outcome.finish = finish

    def close_turn(self, sent: str, restored: str) -> Outgoing:
        if self._record:
            self._record.add(self._received.model_copy(update={"restored": restored}))
        self._body, self._received = "", Response(id="")
        return Outgoing(sent)
