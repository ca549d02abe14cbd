"""Vocabulary matching finds, from left to right, the token that makes the public layers give the logged state.

An inverter's reading is checked many positions at a time. Where it is wrong, ever longer shortlists are tried,
each ranked by what the misses so far have taught about this very context, up to the whole vocabulary.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.streams import NO_GUESS
from splitveil.model.kv_cache import KVCache
from splitveil.model.linalg import solve_ridge
from splitveil.model.packing import inner_products
from splitveil.model.slice import ModelSlice
from splitveil.progress import tracked

WINDOW = 24
SHORTLISTS = (8, 32, 128, 512, 1024, 2048, 4096)
BATCH_SIZE = 128
# Distances are between states of unit length, so that rescaling them hides nothing.
EXACT, EXACT_IN_16_BITS, NEAR = 1e-4, 2e-2, 0.35
PRIOR_WEIGHT, PRIOR_FROM = 0.012, 512


class _Matcher:
    def __init__(self, case: Case, index: int, guess: Tensor, encoders: list[ModelSlice]) -> None:
        """Each position's state may come from any of the `encoders`."""
        self._case, self._index, self._public, self._stack = case, index, case.public, case.public.stack
        self._layer, self._inverter = case.enter, case.public.inverter(case.enter)
        self._encoders = [(each, KVCache(len(case.streams[index]))) for each in encoders]
        self._states = normalize(case.states()[index], dim=-1)
        self._tolerance = EXACT if case.streams[index].dtype == torch.float32 else EXACT_IN_16_BITS
        self._full_searches = case.public.budget.full_searches
        self._exact = True
        known = case.known[index]
        self.tokens = known.where(known != NO_GUESS, guess)
        if opening := case.public.chat.template[0][:1]:
            self.tokens[0] = opening[0]

    def distance(self) -> float:
        """Return how far these encoders seem to be from the one that made the states."""
        distances = self._check(0)
        return 0.0 if distances.min() < self._tolerance else float(distances.median())

    def run(self, position: int = 0) -> None:
        while position < len(self.tokens):
            # The token just found is run again with the window, which puts it in the KV cache.
            start = max(position - 1, 0)
            distances = self._check(start)[position - start :]
            wrong = (distances > self._tolerance).nonzero()
            if not len(wrong):
                position += len(distances)
                continue
            position += int(wrong[0])
            self._rewind(position)
            self.tokens[position] = self._search(position)
            position += 1

    def rejected(self, guess: Tensor) -> Tensor:
        """Match each run of rejected guesses in its own place. The last comes first, so the KV cache stays valid."""
        runs = self._case.streams[self._index].rejected_runs
        opening, *parts = guess.split([1, *(len(run) for _, run in runs)])
        for at, (position, run) in reversed(list(enumerate(runs))):
            self._states = torch.cat([self._states[:position], normalize(run.to(self._states), dim=-1)])
            self.tokens = torch.cat([self.tokens[:position], parts[at]])
            self.run(position)
            parts[at] = self.tokens[position:]
        return torch.cat([opening, *parts])

    def _check(self, start: int) -> Tensor:
        """Return how far the current guess's states are from the logged ones, in a window from `start`."""
        self._rewind(start)
        window = slice(start, start + (WINDOW if self._exact else 4))
        made = torch.cat([each.encode(self.tokens[None, window], self._layer, cache) for each, cache in self._encoders])
        return torch.pairwise_distance(normalize(made.float(), dim=-1), self._states[window], eps=0).amin(0)

    def _rewind(self, length: int) -> None:
        for _, kv_cache in self._encoders:
            kv_cache.rewind(length)

    def _search(self, position: int) -> int:
        wanted, tried = self._states[position], self.tokens[position, None].clone()
        sizes = [*SHORTLISTS[: None if self._exact else self._public.budget.inexact_shortlists]]
        known_opening = position == 0 and bool(self._public.chat.template[0])
        if self._exact and self._full_searches and not known_opening:
            sizes += [SHORTLISTS[-1]] * math.ceil(self._stack.vocabulary / SHORTLISTS[-1])
        made = self._try(tried, wanted)
        for size in sizes[: 1 if known_opening else None]:
            size = min(size, self._stack.vocabulary - len(tried))
            if not size:
                break
            fresh = self._rank(position, tried, made).topk(size).indices.cpu()
            tried, made = torch.cat([tried, fresh]), torch.cat([made, self._try(fresh, wanted)])
            if (made[-size:] - wanted).norm(dim=-1).min() < self._tolerance:
                break
        self._full_searches -= len(tried) > self._stack.vocabulary // 2 > sum(SHORTLISTS)
        distance, best = (made - wanted).norm(dim=-1).min(0)
        if distance > self._tolerance:
            # Nothing will match exactly from here on, so the closest of a short list has to do.
            self._exact = False
        return int(tried[int(best)])

    def _try(self, tokens: Tensor, wanted: Tensor) -> Tensor:
        """Return each token's state under whichever encoder brings it closest to the `wanted` one."""
        parts = tokens[:, None].split(BATCH_SIZE)
        states = [
            torch.cat([encoder.encode(part, self._layer, kv_cache.borrow())[:, 0] for part in parts])
            for encoder, kv_cache in self._encoders
        ]
        made = normalize(torch.stack(states).float(), dim=-1)
        return made.take_along_dim((made @ wanted).argmax(0)[None, :, None], 0)[0]

    def _rank(self, position: int, tried: Tensor, made: Tensor) -> Tensor:
        """Score the untried tokens. A kernel ridge regression on the misses predicts the inverter's error here."""
        codes, wanted = self._inverter.codes, self._states[position]
        closest = (made @ wanted).topk(min(len(made), 1024)).indices
        near, errors = made[closest], codes[tried[closest.cpu()]] - self._inverter.project(made[closest])
        centred = (near - near.mean(0)).double()
        kernel = centred @ centred.T
        penalty = 0.1 * kernel.diagonal().mean() + 1e-18
        weights = solve_ridge(kernel, centred @ (wanted - near.mean(0)).double(), penalty).float()
        # One miss says more about its own token than about the context.
        correction = errors.mean(0) * len(near) / (len(near) + 1) + weights @ (errors - errors.mean(0))
        scores = inner_products(normalize(self._inverter.project(wanted) + correction, dim=-1), codes)
        # The provider's predictions cost a pass through all its layers, and the first shortlists seldom need them.
        if 0 < position <= len(self._case.streams[self._index]) and (len(tried) > PRIOR_FROM or not self._exact):
            likely, logprobs = (each[position - 1] for each in self._case.predictions[self._index])
            scores[likely] += PRIOR_WEIGHT * (logprobs + 12).clamp_min(0)
        return scores.index_fill(0, tried.to(scores.device), -math.inf)


def match(case: Case) -> list[Tensor]:
    if case.last_states_only:
        raise NotApplicable("it needs every position's state, and only the last was sent")
    read = dict(zip(case.streams, map(case.public.inverter(case.enter).read, case.states()), strict=True))
    guesses = {stream: torch.full((len(stream),), NO_GUESS) for stream in case.streams}
    known_encoders = [case.public.stack], case.public.trained_encoders(case.enter)
    sent = [(index, stream) for index, stream in enumerate(case.streams) if stream.steps]
    for index, stream in tracked(sent, "Matching the vocabulary", case.public.progress):
        matchers = (_Matcher(case, index, read[stream], encoders) for encoders in known_encoders if encoders)
        distance, matcher = min(((each.distance(), each) for each in matchers), key=lambda pair: pair[0])
        if distance < NEAR:
            matcher.run()
            guesses[stream] = matcher.tokens
            if stream.rejected and stream.rejected in read:
                guesses[stream.rejected] = matcher.rejected(read[stream.rejected])
    if all((guess == NO_GUESS).all() for guess in guesses.values()):
        raise NotApplicable("these states are far from any that the public layers give")
    return list(guesses.values())


MATCHING = Attack("matching", match, "The token that makes the public layers give the logged state", by_position=True)
