"""Speculative decoding: guesses at the next tokens go with each step, and one round trip checks them all.

A guess is copied from the conversation as it was sent, so it holds nothing that the provider was not already given.
The reply is the same as without guesses, because a guess counts only where it is the model's own pick.
"""

from collections import deque
from collections.abc import Iterator
from itertools import cycle, islice, takewhile

from torch import Tensor

from splitveil.model.engine import Route
from splitveil.wire.codec import dtype_name
from user_node.protocol import ProtocolContext
from user_node.remote.decoding import DecodeStep, Encoding, Steps, Unencoded
from user_node.split.inference import SplitInference

MOST_GUESSES = 11
LONGEST_MATCH = 64
# A guess is sent if it is at least this likely to be right. Alone, a step waits for the weights, and more rows cost
# little. In a batch it waits for the arithmetic, and a wrong guess takes another conversation's time.
ALONE, IN_A_BATCH = 0.12, 0.7
BATCH_FROM = 3  # conversations
AHEAD_FROM = 8  # Among so many replies, the batcher takes a reply's next step without waiting for its reader.


def guess(text: str, least_chance: float) -> list[int]:
    """Finds the longest earlier copy of the latest tokens, and gives what followed it for as long as that is likely.

    `text` has a character for each token, since searching a string is quick.
    """
    matched, following = 0, 0
    while matched < min(LONGEST_MATCH, len(text)) and (at := text.rfind(text[-matched - 1 :], 0, -1)) >= 0:
        matched += 1
        following = at + matched
    chance, count = 1.0, 0
    # The longer that a copy has gone on, the likelier it is to go on.
    while count < MOST_GUESSES and (chance := chance * (matched + count) / (matched + count + 2)) >= least_chance:
        count += 1
    return list(map(ord, islice(cycle(text[following:]), count))) if count else []


class SpeculativeInference(SplitInference):
    """This is only for schemes that send the plain model's states, which the provider can read anyway."""

    def __init__(self, context: ProtocolContext) -> None:
        super().__init__(context)
        self._checked: list[tuple[int, int]] = []  # each guess that is yet to be used, with the pick that follows it
        self.ready: deque[int] = deque()
        self._batched: Iterator[bool] = iter(())  # Until it ends, the batcher's thread is taking this reply's steps.
        self._text = ""
        model_info, stack = self._client_model.model_info, self._client_model.stack
        dtype = context.settings.wire or dtype_name(stack.dtype)
        self._encoding = Encoding(self._client_model.engine, Route(stack, 0, self.encoder.layer), dtype)
        self._stop_tokens, self._most_guesses = set(model_info.stop_tokens), model_info.max_guesses
        self._most_positions = model_info.limits.cache_positions or model_info.context

    def step(self, tokens: list[int]) -> int | Tensor:
        if len(tokens) == len(self._prompt.tokens):
            deque(self._batched)  # The last reply may have left a step unanswered.
            self._checked, self.ready, self._text = [], deque(), ""
            return super().step(tokens)
        if not self._wait_for_batcher() and not self._take_guess(tokens):
            self._batched = self._link.with_others(self._steps(tokens))
        if not self._wait_for_batcher():
            if not (guesses := self._guesses(tokens)):
                return super().step(tokens)
            states = self._on_the_wire([*tokens, *guesses], start := len(tokens) - 1)
            picks = self._link.check_guesses(self.encoder.layer, start, states, self.context.sampling)
            self._take_picks(tokens, guesses, picks)
        return self.ready.popleft()

    def _wait_for_batcher(self) -> bool:
        """Says whether a token is ready."""
        while not self.ready and next(self._batched, False):
            pass
        return bool(self.ready)

    def _steps(self, tokens: list[int]) -> Steps:
        """The plain model's layers are the same for every conversation, so the batcher runs them for all at once."""
        link, sampling = self._link, self.context.sampling
        while self._still_valid(start := len(tokens) - 1, tokens):
            link.ledger.expect(start, fresh := [tokens[-1], *(guesses := self._guesses(tokens))])
            states = Unencoded(self._encoding, self.encoder.rewound(start), fresh)
            picks = yield DecodeStep(start, len(fresh), link.taken_guesses, sampling, states)
            link.taken_guesses = 0
            self._take_picks(tokens, guesses, picks)
            if not self.may_run_ahead or len(link.provider.replying) < AHEAD_FROM:
                return
            for pick in picks:
                tokens = [*tokens, pick]
                if pick in self._stop_tokens or len(tokens) >= self.reply_end:
                    return
                if not self._take_guess(tokens):
                    break

    def _take_picks(self, tokens: list[int], guesses: list[int], picks: list[int]) -> None:
        self._cached, self._sent, self._checked = tokens, len(tokens), list(zip(guesses, picks[1:], strict=True))
        self.ready.append(picks[0])

    def _take_guess(self, tokens: list[int]) -> bool:
        """Says whether the latest token was the next guess, whose pick is then ready."""
        if not self._checked or self._checked[0][0] != tokens[-1]:
            self._checked = []
            return False
        self._link.taken_guesses += 1
        self._cached, self._sent = tokens, len(tokens)
        self.ready.append(self._checked.pop(0)[1])
        return True

    def _guesses(self, tokens: list[int]) -> list[int]:
        if (room := min(self.reply_end - 1, self._most_positions, len(tokens) + self._most_guesses) - len(tokens)) <= 0:
            return []
        self._text += "".join(map(chr, tokens[len(self._text) :]))
        guesses = guess(self._text, IN_A_BATCH if len(self._link.provider.replying) >= BATCH_FROM else ALONE)[:room]
        if not guesses or self._client_model.stack.switch_between(self._sent, len(tokens) + len(guesses)):
            return []
        return list(takewhile(lambda token: token not in self._stop_tokens, guesses))
