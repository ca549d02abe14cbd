"""Gradient descent from a random start finds embeddings for which the first layers give the real text's states.

A prompt's positions are optimised together. Each reply token is then optimised alone, behind those already sent.
Two things are not in the paper, and without them the search stalls on pretrained models: position 0 is a public token,
sent as it is, and the first half of the iterations aim at the first layer's states.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from splitveil.model.kv_cache import KVCache
from user_node import noises, training
from user_node.encoder import Encoder
from user_node.needs import first_layers
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.training.inverter_loss import relative_error
from user_node.training.keys import Key
from user_node.training.trainer import Trainer

LEARNING_RATE, WEIGHT_DECAY = 0.5, 0.04  # in units of the embeddings' standard deviation


class DescentSettings(Trainer):
    """The key holds only hyperparameters, since the search is run anew for each message."""

    steps, bounded = 0, False
    full = {"iterations": 500}  # noqa: RUF012

    class Options(training.Options):
        iterations: int = Field(default=60, ge=1)


class DescentEncoder(Encoder):
    causal = False

    def __init__(self, client_model: ClientModel, key: Key, rng: KeyedRandom) -> None:
        prefix = [] if client_model.chat.template[0] else client_model.model_info.stop_tokens[:1] or [0]
        super().__init__(client_model, layer=0, prefix=prefix)
        self._rng, self._iterations = rng, key.config.options["iterations"]
        self._targets = [Encoder(client_model, layer, prefix=prefix) for layer in (1, client_model.split)]
        self._kv_cache_sent = KVCache()
        self.mismatch: list[float] = []  # the loss at each iteration of the last search

    def close(self) -> None:
        for encoder in self._targets:
            encoder.close()

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        client_model, wanted = self.client_model, [encoder.encode(tokens, kept) for encoder in self._targets]
        public = super().encode(tokens, 0)[: 0 if kept else 1]
        start = [noises.gaussian(rng, public.shape[1]) for rng in noises.per_token(self._rng, tokens, kept)]
        start = start[len(start) + len(public) - len(wanted[0]) :]
        self._kv_cache_sent.rewind(self.position(kept) if kept else 0)
        return client_model.engine.call(lambda: self._search(public, torch.stack(start), wanted))

    def _search(self, public: Tensor, start: Tensor, wanted: list[Tensor]) -> Tensor:
        stack, spread = self.client_model.stack, self.client_model.embedding_spread
        found, self.mismatch = start.requires_grad_(), []
        optimiser = torch.optim.AdamW([found], betas=(0.8, 0.95), weight_decay=WEIGHT_DECAY)
        for iteration in range(self._iterations):
            late = iteration >= self._iterations // 2
            inputs = torch.cat([public, spread * found])[None]
            given = stack.advance(inputs, 0, self.client_model.split if late else 1, self._kv_cache_sent.borrow())[0]
            loss = relative_error(given, wanted[late].to(given))
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - iteration / self._iterations)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self.mismatch.append(loss.item())
        sent = torch.cat([public, spread * found.detach()]).to(stack.dtype)
        stack.advance(sent[None], 0, self.client_model.split, self._kv_cache_sent)
        return sent


DESCENT = Scheme(
    "descent",
    encoder=DescentEncoder,
    trainer=DescentSettings,
    needs=(first_layers,),
    about="Searches for other input that has the same effect on the model as your text, and sends that.",
)
