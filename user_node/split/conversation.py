"""The path that a conversation with a split model takes: the text step, the backend, and the text step undone."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from user_node.backend import ReplyInfo, ReplyOptions, SentMessage
from user_node.conversation import Conversation, turn_of, unanswered
from user_node.messages.marks import Marked
from user_node.records.transcript import Transcript
from user_node.reply_text import ReplyText
from user_node.settings import ConversationSettings
from user_node.split.backend import SplitBackend
from user_node.text import Restorer, TextStep


class SplitConversation(Conversation):
    def __init__(
        self, settings: ConversationSettings, text_step: TextStep, backend: SplitBackend, transcript: Transcript
    ) -> None:
        super().__init__(settings)
        # History stays as it was sent. Hiding it afresh would show the provider which of its words were secrets.
        self.history: tuple[SentMessage, ...] = ()
        self.text_step, self.backend, self._transcript = text_step, backend, transcript

    def close(self) -> None:
        super().close()
        self.backend.close()

    def stream(self, message: str) -> Generator[str, None, None]:
        self._check_open()
        written = [*([] if self.history else self._system), self._read("user", message)]
        self.backend.check_size(written)
        hidden = self.text_step.hide_together([each.marked for each in written])
        history = [
            *self.history,
            *(SentMessage(*each, outgoing) for each, outgoing in zip(written, hidden, strict=True)),
        ]
        return self.answer(history, self.text_step.restorer, ReplyOptions(self.settings.max_new_tokens))

    def answer(
        self, history: Sequence[SentMessage], restorer: Callable[[], Restorer], options: ReplyOptions
    ) -> Generator[str, None, None]:
        """Does what `stream` does, for a history that is already hidden and begins with this conversation's."""
        self._check_open()
        self.backend.open_turn(history, len(self.turns), options)
        self.history = tuple(history)
        return self._reply(unanswered(history), restorer, options)

    def _reply(
        self, fresh: Sequence[SentMessage], new_restorer: Callable[[], Restorer], options: ReplyOptions
    ) -> Generator[str, None, None]:
        outcome, text = ReplyInfo(), ReplyText(new_restorer(), options.stop)
        try:
            with closing(self.backend.reply(outcome)) as pieces:
                for piece in pieces:
                    if piece := text.feed(piece):
                        yield piece
                    if text.ended:
                        outcome.finish = "stop"
                        break
        finally:
            last = text.finish()
            self._ended = outcome.finish == "interrupted"
            if not self._ended and text.stopped:
                outcome.finish = "stop"
            outcome.warnings += text.warnings()
            sent = self.backend.close_turn(text.sent, text.restored)
            self.turns.append(turn_of(len(self.turns), fresh, fresh[-1], sent.text, text.shown, outcome))
            self.history += (SentMessage("assistant", Marked(text.restored), sent, generated=True),)
            if self.settings.record:
                self._transcript.add(self.settings, self.turns[-1])
        if last:
            yield last
