"""This scheme is `redact`, except that each hidden span also sends one narrow, noisy summary of itself.

The summary is `width` numbers of mean square at most 1, each with Gaussian noise of variance N. Such a channel carries
at most width / 2 * log2(1 + 1 / N) bits whatever is put into it, and N is set so that this is `bits`. A span has at
least one token, so that is also a bound for each hidden token. All that follows the noise is public.
"""

import math
from collections.abc import Sequence
from contextlib import closing

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from user_node import noises
from user_node.encoder import Encoder
from user_node.remote.client_model import ClientModel
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.side import ALWAYS_MASKED, SideFinisher
from user_node.split.prompt import MASK, Prompt
from user_node.standin.masks import Masks
from user_node.training.distillation import NEEDS, DistillationTrainer
from user_node.training.keys import Key
from user_node.training.trainer import KeySpec

PCA_TOKENS = 30_000


def noise_variance(bits: float, width: int) -> float:
    """Return the variance at which `width` Gaussian channels of unit power carry at most `bits` in all."""
    return 1 / math.expm1(2 * math.log(2) * bits / width)


class BlurEncoder(Encoder):
    def __init__(self, client_model: ClientModel, key: Key, rng: KeyedRandom) -> None:
        super().__init__(client_model, layer=0)
        self._rng, self._mask = rng, client_model.chat.encode(" " + MASK)[-1]
        self._always_masked = set(key.tensors[ALWAYS_MASKED].nonzero()[:, 0].tolist())
        self._centre, self._axes, self._spreads = (key.tensors[name].cpu() for name in ("centre", "axes", "spreads"))
        self._noise = noise_variance(key.config.options["bits"], len(self._axes))

    def summary(self, real: Sequence[int], rng: KeyedRandom) -> Tensor:
        """Return what crosses the channel: the span's mean embedding on a few principal axes, with noise added."""
        projected = (_embedded(self.client_model, list(real)).mean(0) - self._centre) @ self._axes.T
        signal = normalize(projected / self._spreads, dim=0) * math.sqrt(len(projected))
        return signal + math.sqrt(self._noise) * noises.gaussian(rng, len(projected))

    def encode(self, tokens: Sequence[int], kept: int) -> Tensor:
        hidden = {at: [tokens[at]] for at in range(kept, len(tokens)) if tokens[at] in self._always_masked}
        hidden |= {at: real for at, real in self.prompt.hidden.items() if at >= kept}
        states = super().encode([self._mask if at in hidden else token for at, token in enumerate(tokens)], kept)
        states, mask = states.clone(), _embedded(self.client_model, [self._mask])[0]
        for at, real in hidden.items():
            if real and at not in self.prompt.withheld:
                # The noise is the position's own: sent again, a span repeats its bytes and tells nothing more.
                estimate = self.summary(real, self._rng.child(at, *real)) / (1 + self._noise)
                states[at - kept] += (self._centre + (estimate * self._spreads) @ self._axes - mask).to(states)
        return states


class BlurTrainer(DistillationTrainer):
    class Options(DistillationTrainer.Options):
        bits: float = Field(default=4, ge=0.01, le=256)  # at most, for each hidden token
        width: int = Field(default=16, ge=1)
        clear: int | None = Field(default=None, ge=0)  # if set, all but so many of the commonest tokens are hidden too

        def proves(self, proof: str) -> str:
            return super().proves(f"beyond its shape, each hidden span gives the provider at most {self.bits:g} bits")

    @classmethod
    def draw(cls, client_model: ClientModel, spec: KeySpec) -> dict[str, Tensor]:
        options, tensors = cls.Options(**spec.config.options), super().draw(client_model, spec)
        text = [token for each in spec.corpus.texts("user", "assistant") for token in client_model.chat.encode(each)]
        counts = torch.bincount(torch.tensor(text), minlength=client_model.model_info.vocabulary)
        if options.clear is not None:
            tensors[ALWAYS_MASKED].fill_(1)[counts.topk(min(options.clear, len(counts))).indices] = 0
            tensors[ALWAYS_MASKED][sorted(client_model.chat.special)] = 0
        sample = _embedded(client_model, text[:PCA_TOKENS])
        variances, axes = torch.linalg.eigh(sample.T.cov())
        axes, spreads = axes.T[-options.width :], variances[-options.width :].clamp_min(1e-12).sqrt()
        return tensors | {"centre": sample.mean(0), "axes": axes.clone(), "spreads": spreads}

    def parameters(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in super().parameters().items() if "." in name}

    def sent_states(self, prompt: Prompt, rng: KeyedRandom) -> tuple[Tensor, int]:
        with closing(BlurEncoder(self.client_model, self.key, rng.child(rng.getrandbits(64)))) as encoder:
            encoder.open_turn(prompt)
            return encoder.encode(prompt.tokens, 0).to(self.client_model.device), 0


def _embedded(client_model: ClientModel, tokens: list[int]) -> Tensor:
    ids = torch.tensor(tokens, device=client_model.device)
    embedded: Tensor = client_model.stack.model.get_input_embeddings()(ids)
    return embedded.float().cpu()


BLUR = Scheme(
    "blur",
    text_step=Masks,
    encoder=BlurEncoder,
    finisher=SideFinisher,
    trainer=BlurTrainer,
    needs=NEEDS,
    about="Sends a noisy summary in place of names, numbers and keys, and writes the reply on your machine.",
)
