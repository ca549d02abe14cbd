"""The user's side network learns to match the whole model's predictions on public text, with random spans hidden.

A control network, which gets nothing from the provider, is trained beside it to show what the provider adds.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from splitveil.errors import BadInput
from splitveil.model.linalg import solve_ridge
from splitveil.model.sampled_softmax import candidate_tokens
from splitveil.model.weights import layer_weights
from user_node import noises, training
from user_node.needs import first_layers, given, last_layers
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.side import ALONE, ALWAYS_MASKED, JOINED, Side
from user_node.split.prompt import MASK, Prompt
from user_node.training.keys import add_prefix
from user_node.training.trainer import SOFT_LABEL_TOP_K, KeySpec, Trainer

NEEDS = (first_layers, last_layers, given("states"))
BRIDGE_TOKENS, BRIDGE_RIDGE = 4096, 0.05
NEGATIVES = 1024
SPAN_EVERY, LONGEST_SPAN = 16, 4
RATES = {"gate": 3e-2, "first": 1e-2, "bridge": 1e-3}


class DistillationTrainer(Trainer):
    """This trainer hides random spans as a text step would. A subclass says what the provider gets in their place."""

    steps, length, learning_rate, bounded = 60, 128, 2e-4, False
    trains_encoder = False
    full = {"steps": 20_000, "length": 512, "batch": 8}  # noqa: RUF012

    class Options(training.Options):
        side: int | None = Field(default=None, ge=1)  # the side stack's depth; by default, the split
        feed: bool = False  # send the reply back even if it was picked in sight of hidden text

        def proves(self, proof: str) -> str:
            return "" if self.feed else proof

    @classmethod
    def draw(cls, client_model: ClientModel, spec: KeySpec) -> dict[str, Tensor]:
        model_info, side = client_model.model_info, spec.config.options["side"] or client_model.split
        if side > client_model.split:
            raise BadInput(f"a side stack of {side} layers needs the provider to run with --split {side} or more")
        depth, width, whole = model_info.depth, model_info.width, client_model.private_copy({}, with_tail=True)
        tensors = {ALWAYS_MASKED: torch.zeros(model_info.vocabulary).long()}
        for part in (JOINED, ALONE):
            own = layer_weights(whole, 0, side) | layer_weights(whole, depth - model_info.tail, depth)
            own |= {"bridge": torch.zeros(width + 1, width), "first": torch.zeros(width)}
            tensors |= add_prefix(part, own)
        return tensors | {JOINED + "gate": torch.tensor([[1.0], [0.3]]).repeat(1, width)}

    def prepare(self) -> None:
        self.teacher = self.client_model.private_copy({}, with_tail=True)
        self.joined, self.alone = (Side(self.client_model, self.key, part) for part in (JOINED, ALONE))
        if not self.key.done:
            self._fit_bridges()

    def rate(self, name: str) -> float:
        return RATES.get(name.rpartition(".")[2], self.learning_rate)

    def replacement(self, span: list[int], rng: KeyedRandom) -> list[int]:
        """Return the tokens that the provider gets in place of a hidden span."""
        return self.client_model.chat.encode(" " + MASK)

    def sent_states(self, prompt: Prompt, rng: KeyedRandom) -> tuple[Tensor, int]:
        """Return the states that go to the provider, and their layer."""
        split = self.client_model.split
        return self.client_model.stack.encode(torch.tensor([prompt.tokens]), split)[0], split

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        real = self.rows(rng)[:, :-1]
        with torch.no_grad():
            logprobs, choices = self.teacher.logits(self._late_states(real), self.joined.end_layer).topk(
                SOFT_LABEL_TOP_K
            )
            provided, hidden = self._provider_states(real, rng)
        negatives = (self.client_model.model_info.vocabulary * noises.uniform(rng, NEGATIVES)).long()
        candidates, indices = candidate_tokens(choices, negatives)
        loss = logprobs.new_zeros(())
        for side, inputs in ((self.joined, (provided, hidden)), (self.alone, (None, None))):
            with _restricted_head(side.stack.model.get_output_embeddings(), candidates):
                picked = side.logits(real, *inputs).log_softmax(-1).gather(-1, indices)
            loss = loss - (logprobs.softmax(-1) * picked).sum(-1).mean()
        return loss

    def _late_states(self, real: Tensor) -> Tensor:
        split = self.client_model.split
        return self.remote.advance(self.client_model.stack.encode(real, split), split, self.joined.end_layer)

    def _provider_states(self, real: Tensor, rng: KeyedRandom) -> tuple[Tensor, Tensor]:
        """Return the provider's state for each real token, and whether that token was hidden from it."""
        prompts = [self._hide(row, rng) for row in real.tolist()]
        sent, layers = zip(*(self.sent_states(prompt, rng) for prompt in prompts), strict=True)
        late = self.remote.advance(pad_sequence(list(sent), batch_first=True), layers[0], self.joined.end_layer)
        places = torch.tensor([[at for at, _ in prompt.real(prompt.tokens)] for prompt in prompts], device=late.device)
        masked = [[at in prompt.hidden for at in row] for prompt, row in zip(prompts, places.tolist(), strict=True)]
        hidden = torch.tensor(masked, device=late.device) | self.key.tensors[ALWAYS_MASKED][real].bool()
        return late.take_along_dim(places[..., None], 1), hidden

    def _hide(self, row: list[int], rng: KeyedRandom) -> Prompt:
        """Hide short spans, as secrets are, and in some rows a long last span, as a reply that is not fed back is."""
        end = rng.randrange(len(row) // 2, len(row)) if not self.options.feed and rng.random() < 0.3 else len(row)
        tokens, hidden, at = row[:1], dict[int, list[int]](), 1
        while at < len(row):
            if at < end and rng.randrange(SPAN_EVERY):
                tokens.append(row[at])
                at += 1
                continue
            span = row[at : at + rng.randint(1, LONGEST_SPAN)] if at < end else row[at:]
            for token in self.replacement(span, rng):
                hidden[len(tokens)] = []
                tokens.append(token)
            hidden[len(tokens) - 1], at = span, at + len(span)
        return Prompt(tokens, hidden, withheld=[len(tokens) - 1] if end < len(row) else [])

    def _fit_bridges(self) -> None:
        """A closed form gives both networks a start that would take gradient steps far longer."""
        length, rng = self.key.config.length, self.key.rng().child("bridge")
        rows = self.corpus.rows(self.client_model.chat, max(BRIDGE_TOKENS // length, 2), length, rng)
        parts = rows.split(max(1024 // length, 1))
        side = torch.cat([self.joined.stack.encode(part, self.joined.depth) for part in parts]).float()
        rest = torch.cat([self._late_states(part) for part in parts]).float() - side
        inputs, wanted = self.joined.features(side[:, 1:]).flatten(0, 1), rest[:, 1:].flatten(0, 1)
        bridge = solve_ridge(inputs.T @ inputs, inputs.T @ wanted, BRIDGE_RIDGE * len(inputs), intercept=True)
        for network in (self.joined, self.alone):
            network.own["bridge"].copy_(bridge)
            network.own["first"].copy_(rest[:, 0].mean(0))


@contextmanager
def _restricted_head(head: nn.Module, tokens: Tensor) -> Iterator[None]:
    """Make the output head score only `tokens` for a while."""
    whole = dict(head.named_parameters())
    for name, weight in whole.items():
        setattr(head, name, nn.Parameter(weight[tokens], requires_grad=False))
    try:
        yield
    finally:
        for name, weight in whole.items():
            setattr(head, name, weight)
