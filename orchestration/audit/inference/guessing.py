"""A language model guesses what belongs in a gap. It reads the whole passage, and then writes it out up to the gap."""

import re
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from provider_node.evidence.public import token_texts
from provider_node.service.model import Model
from splitveil.model.kv_cache import KVCache

GUESSES, PROPOSALS = 3, 6
BEFORE, AFTER = 120, 160  # characters
VALUE_TOKENS = 5
BLANK = "_____"
_VALUE = re.compile(r"\s*(\d+|[^\W\d_a-z][^\W\d_]*(?:[ -][^\W\d_a-z][^\W\d_]+)*)")


class Gap(NamedTuple):
    before: str
    after: str
    is_number: bool

    @classmethod
    def at(cls, text: str, start: int, end: int) -> "Gap":
        """Other mentions of the stand-in are blanked too, or the model would copy them."""
        sides = text[max(start - BEFORE, 0) : start], text[end : end + AFTER]
        before, after = (side.replace(text[start:end], BLANK) for side in sides)
        return cls(before, after, text[start].isdigit())


class Guesser:
    def __init__(self, model: Model) -> None:
        self._stack, self._chat = model.stack, model.chat

    @torch.no_grad()
    def guess(self, gap: Gap) -> list[str]:
        """Returns the likeliest values first."""
        # A word's token begins with the space before it, and a digit's may not.
        lead = self._chat.encode(f"Fill in the blank: {gap.before}{BLANK}{gap.after}\nAnswer: {gap.before}".rstrip(" "))
        spaced = self._chat.encode(" 0")[:-1] if gap.is_number and gap.before[-1:] in ("", " ") else []
        prompt, kv_cache = torch.tensor([(lead + spaced)[VALUE_TOKENS - self._stack.context :]]), KVCache()
        openers = self._openers[gap.is_number]
        rows = openers[self._next(prompt, kv_cache)[0, openers].topk(min(PROPOSALS, len(openers))).indices, None]
        for _ in range(VALUE_TOKENS - 1):
            rows = torch.cat([rows, self._next(rows[:, -1:], kv_cache).argmax(-1, keepdim=True)], dim=1)
        values = dict.fromkeys(found[1] for row in rows.tolist() if (found := _VALUE.match(self._chat.decode(row))))
        # A hidden value is hidden at every mention, so it is none of the words that can be read.
        readable = set(words_of(f"{gap.before} {gap.after}"))
        return [value for value in values if not readable.issuperset(words_of(value))][:GUESSES]

    @cached_property
    def _openers(self) -> dict[bool, Tensor]:
        """Returns the tokens that can open a number, and those that can open a name in any script."""
        firsts = [text.lstrip(" ")[:1] for text in token_texts(self._chat, self._stack.vocabulary)]
        return {
            True: torch.tensor([first.isdigit() for first in firsts]).nonzero()[:, 0],
            False: torch.tensor([first.isalpha() and not first.islower() for first in firsts]).nonzero()[:, 0],
        }

    def _next(self, tokens: Tensor, kv_cache: KVCache) -> Tensor:
        final = self._stack.encode(tokens, self._stack.depth, kv_cache)
        return self._stack.logits(final[:, -1:], self._stack.depth)[:, 0].cpu()


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
