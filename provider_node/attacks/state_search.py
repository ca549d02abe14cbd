"""A last state says little about an unknown prompt, but it confirms a right guess, and ranks the wrong ones.

So where the wording around a secret is known, candidates for the secret are run through the public layers until one
gives the logged state. A ridge regression on the misses, weighed against the model's own prior, picks the next ones.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from provider_node.evidence.case import Attack, Case, NotApplicable
from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS
from provider_node.evidence.surroundings import DIGITS, Surroundings
from splitveil.model.kv_cache import KVCache
from splitveil.progress import tracked

EXACT = 1e-5  # between states of unit length
RIDGE = 0.03
EVIDENCE_WEIGHT, PRIOR_WEIGHT = 2.0, 0.7
FIRST_DRAWS, DRAWS_FOR_A_GAP, LATER_DRAWS = 16, 4, 6
OTHER_DIGITS, OTHER_TOKENS = 2, 12  # So many are tried in each gap of the best candidate, in each round.
BATCH_POSITIONS, MOST_GAPS = 512, 32

Candidate = tuple[int, ...]  # a token for each gap


class _Search:
    def __init__(self, public: Public, told: Surroundings, state: Tensor) -> None:
        self._public, self._stack, self._wanted = public, public.stack, normalize(state, dim=-1)
        prompt, start = torch.tensor(told.prompt), min(told.gaps)
        self._rest, self._gaps = prompt[start:], torch.tensor(sorted(told.gaps)) - start
        self._digits = self._rest[self._gaps] == DIGITS
        self._allowed = public.is_digits == self._digits[:, None]
        self._kv_cache, self._generator = KVCache(len(prompt)), torch.Generator().manual_seed(0)
        self._first_prior = public.prior[None]
        if start:
            self._first_prior = self._predict(
                self._stack.encode(prompt[None, :start], self._stack.depth, self._kv_cache)[0, -1:]
            )
        self._tried: dict[Candidate, Tensor] = {}  # each one's last state

    def run(self) -> Candidate:
        """Return the candidate that gives the logged state, or else the nearest that the budget allowed."""
        most, guess = max(self._public.budget.searched_positions // len(self._rest), 2), self._allowed.int().argmax(-1)
        for gap in (~self._digits).nonzero()[: most // 4, 0]:
            guess[gap] = self._prior(guess)[gap].argmax()
        best = tuple(guess.tolist())
        fresh = [best, *self._draw(self._prior(guess), FIRST_DRAWS + DRAWS_FOR_A_GAP * len(guess))]
        while fresh := [each for each in dict.fromkeys(fresh) if each not in self._tried][: most - len(self._tried)]:
            for part in torch.tensor(fresh).split(max(BATCH_POSITIONS // len(self._rest), 1)):
                states = normalize(self._final(part)[:, -1].float(), dim=-1)
                self._tried.update(zip(map(tuple, part.tolist()), states, strict=True))
                distance, nearest = (states - self._wanted).norm(dim=-1).min(0)
                if distance < EXACT:
                    return tuple(part[int(nearest)].tolist())
            best, evidence = self._learn()
            scores = EVIDENCE_WEIGHT * evidence + PRIOR_WEIGHT * (prior := self._prior(torch.tensor(best)))
            fresh = [tuple(scores.argmax(-1).tolist()), *self._near(best, scores), *self._draw(scores / 2, LATER_DRAWS)]
            if len(set(fresh) - self._tried.keys()) < LATER_DRAWS:  # It is stuck, often on right tokens out of order.
                fresh += [(*best[:at], best[at + 1], best[at], *best[at + 2 :]) for at in range(len(best) - 1)]
                fresh += self._draw(prior, 4 * FIRST_DRAWS)
        return best

    def _learn(self) -> tuple[Candidate, Tensor]:
        """Return the nearest candidate so far, and how strongly the misses point to each token in each gap.

        Distances are whitened by the candidates' own scatter, or the last gap's token would drown the others.
        """
        tried, states, codes = list(self._tried), torch.stack([*self._tried.values()]).double(), self._public.codes
        centred = states - states.mean(0)
        scatter = centred.T @ centred
        scatter.diagonal().add_(RIDGE * scatter.diagonal().mean() + 1e-18)
        misses = states - self._wanted
        solved = torch.linalg.solve(scatter, misses.T).T
        weights = (1 / len(tried) - centred @ solved.mean(0)).float()
        expected = normalize(torch.einsum("n,ngd->gd", weights, codes[torch.tensor(tried)]), dim=-1)
        return tried[int((solved * misses).sum(-1).argmin())], (expected @ codes.T).cpu() * math.sqrt(codes.shape[1])

    def _near(self, best: Candidate, scores: Tensor) -> Iterator[Candidate]:
        """Yield the best untried candidates that differ from `best` in one gap."""
        for gap, own in enumerate(scores):
            count = OTHER_DIGITS if self._digits[gap] else OTHER_TOKENS
            ranked = own.topk(min(len(self._tried) + count, int(self._allowed[gap].sum()))).indices.tolist()
            others = ((*best[:gap], token, *best[gap + 1 :]) for token in ranked)
            yield from [each for each in others if each not in self._tried][:count]

    def _draw(self, scores: Tensor, count: int) -> list[Candidate]:
        return list(
            map(tuple, torch.multinomial(scores.softmax(-1), count, True, generator=self._generator).T.tolist())
        )

    def _prior(self, candidate: Tensor) -> Tensor:
        """Return each token's log-probability in each gap. Secret digits are random, whatever the model expects."""
        prior = self._first_prior
        if len(candidate) > 1 and not self._digits[1:].all():
            prior = torch.cat([prior, self._predict(self._final(candidate[None])[0, self._gaps[1:] - 1])])
        return prior.cpu().where(~self._digits[:, None], 0).masked_fill(~self._allowed, -math.inf)

    def _predict(self, final: Tensor) -> Tensor:
        return self._stack.logits(final[None], self._stack.depth)[0].log_softmax(-1)

    def _final(self, candidates: Tensor) -> Tensor:
        rows = self._rest.repeat(len(candidates), 1)
        rows[:, self._gaps] = candidates
        return self._stack.encode(rows, self._stack.depth, self._kv_cache.borrow())


def search_last_states(case: Case) -> list[list[list[int]]]:
    """Only the gaps are guessed, so that nothing which the attack was told counts as read."""
    guesses = {stream: [list[int]()] for stream in case.streams}
    asked = [
        (stream, told, states[0])
        for stream, states in zip(case.streams, case.states(), strict=True)
        if (told := case.surroundings.get(stream)) and 0 < len(told.gaps) <= MOST_GAPS
    ]
    if not asked:
        raise NotApplicable("it needs a prompt that was sent as its last state, with a short secret in known wording")
    for stream, told, state in tracked(asked, "Searching for the last states' secrets", case.public.progress):
        found = _Search(case.public, told, state).run()
        own = {told.gaps[position]: token for position, token in zip(sorted(told.gaps), found, strict=True)}
        guesses[stream] = [[own.get(index, NO_GUESS) for index in range(max(own) + 1)]]
    return list(guesses.values())


STATE_SEARCH = Attack("state-search", search_last_states, "The secret that gives the last state, in known wording")
