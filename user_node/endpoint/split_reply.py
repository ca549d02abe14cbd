"""A split model's reply as a chat completion's deltas, with any tool calls read from it."""

import secrets
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing

from user_node.backend import ReplyOptions, SentMessage
from user_node.endpoint.split_calls import CALL_OPENERS, ToolCall, split_calls
from user_node.messages.stop_strings import StopStrings
from user_node.split.conversation import SplitConversation
from user_node.standin.request import Request
from user_node.text import Restorer
from user_node.upstream.events import Json


class SplitReply:
    def __init__(
        self,
        conversation: SplitConversation,
        step: Request | None,
        tools: Mapping[str, str],
        warn: Callable[[Sequence[str]], None],
        *,
        in_parallel: bool,
    ) -> None:
        """Without a `step`, the conversation's own text step restores. With one, the vault keeps the reply.

        `tools` has the real name behind each one that was sent.
        """
        self._conversation, self._step, self._warn = conversation, step, warn
        self._new_restorer: Callable[[], Restorer] = (step or conversation.text_step).restorer
        self._tools, self._most_calls = tools, None if in_parallel else 1
        self.shown, self.finish, self.usage = "", "stop", Json()

    def deltas(self, history: Sequence[SentMessage], options: ReplyOptions) -> Generator[Json, None, None]:
        restorer, restored, calls = self._new_restorer(), "", list[ToolCall]()
        turns = len(self._conversation.turns)
        before_calls = StopStrings(CALL_OPENERS if self._tools else ())  # It holds back what may be part of a call.
        try:
            with closing(self._conversation.answer(history, lambda: restorer, options)) as pieces:
                for piece in pieces:
                    restored += piece
                    yield self._up_to(self.shown + before_calls.feed(piece))
            text, calls = split_calls(self._conversation.turns[-1].sent_reply, self._tools)
        finally:
            # A reply that was cut short is remembered too, for a client that keeps the part that it got.
            if len(self._conversation.turns) > turns and not calls:
                is_whole = self._conversation.turns[-1].finish != "interrupted"
                self._keep(restorer, restored if is_whole else self.shown)
        turn = self._conversation.turns[-1]
        prompt, reply = turn.prompt_tokens or 0, turn.reply_tokens or 0
        self.usage = {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}
        self.finish = "tool_calls" if calls else turn.finish
        self._warn(turn.warnings)
        if calls:
            made = [self._call(index, call) for index, call in enumerate(calls[: self._most_calls])]
            yield self._up_to(self._whole(self._new_restorer(), text)) | {"tool_calls": made}
        elif restored != self.shown:
            yield self._up_to(restored)

    def _keep(self, restorer: Restorer, shown: str) -> None:
        if self._step:
            self._step.keep_reply(restorer, shown)

    def _up_to(self, text: str) -> Json:
        piece = text[len(self.shown) :]
        self.shown += piece
        return {"content": piece}

    def _call(self, index: int, call: ToolCall) -> Json:
        restorer = self._step.arguments_restorer() if self._step else self._new_restorer()
        function = {"name": self._tools[call.name], "arguments": self._whole(restorer, call.arguments)}
        if self._step:
            self._step.history.keep_call(function["arguments"])
        return {"index": index, "id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}

    def _whole(self, restorer: Restorer, written: str) -> str:
        restored = restorer.feed(written) + restorer.finish()
        self._keep(restorer, restored)
        return restored
