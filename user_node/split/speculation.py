"""Speculative decoding: guesses at the next tokens go with each step, and one round trip checks them all.

A guess is copied from the conversation as it was sent, so it holds nothing that the provider was not already given.
The reply is the same as without guesses, because a guess counts only where it is the model's own pick.
"""

from itertools import cycle, islice, takewhile

from torch import Tensor

from user_node.protocol import ProtocolContext
from user_node.split.inference import SplitInference

MOST_GUESSES = 11
LONGEST_MATCH = 64
# A guess is sent if it is at least this likely to be right. Alone, a step waits for the weights, and more rows cost
# little. In a batch it waits for the arithmetic, and a wrong guess takes another conversation's time.
ALONE, IN_A_BATCH = 0.12, 0.7
BATCH_FROM = 3  # conversations


def guess(tokens: list[int], least_chance: float) -> list[int]:
    """Finds the longest earlier copy of the latest tokens, and gives what followed it for as long as that is likely."""
    text, matched, following = "".join(map(chr, tokens)), 0, 0
    while matched < min(LONGEST_MATCH, len(text)) and (at := text.rfind(text[-matched - 1 :], 0, -1)) >= 0:
        matched += 1
        following = at + matched
    chance, count = 1.0, 0
    # The longer that a copy has gone on, the likelier it is to go on.
    while count < MOST_GUESSES and (chance := chance * (matched + count) / (matched + count + 2)) >= least_chance:
        count += 1
    return list(islice(cycle(tokens[following:]), count))


class SpeculativeInference(SplitInference):
    """This is only for schemes that send the plain model's states, which the provider can read anyway."""

    def __init__(self, context: ProtocolContext) -> None:
        super().__init__(context)
        self._ahead: list[tuple[int, int]] = []  # each guess that is yet to be used, with the pick that follows it

    def step(self, tokens: list[int]) -> int | Tensor:
        if len(tokens) == len(self._prompt.tokens):
            self._ahead = []
            return super().step(tokens)
        if self._ahead and self._ahead[0][0] == tokens[-1]:
            self._link.taken_guesses += 1
            self._cached, self._sent = tokens, len(tokens)
            return self._ahead.pop(0)[1]
        self._ahead, guesses = [], self._guesses(tokens)
        if not guesses:
            return super().step(tokens)
        start = len(tokens) - 1
        states = self._on_the_wire([*tokens, *guesses], start)
        token, *picks = self._link.check_guesses(self.encoder.layer, start, states, self.context.sampling)
        self._cached, self._sent, self._ahead = tokens, len(tokens), list(zip(guesses, picks, strict=True))
        return token

    def _guesses(self, tokens: list[int]) -> list[int]:
        model_info, busy = self._client_model.model_info, len(self._link.provider.replying) >= BATCH_FROM
        end = min(self.reply_end - 1, model_info.limits.cache_positions or self.reply_end)
        if (room := min(end - len(tokens), model_info.max_guesses)) <= 0:
            return []
        guesses = guess(tokens, IN_A_BATCH if busy else ALONE)[:room]
        if self._client_model.stack.switch_between(self._sent, len(tokens) + len(guesses)):
            return []
        return list(takewhile(lambda token: token not in model_info.stop_tokens, guesses))
