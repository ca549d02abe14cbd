"""The tag experiment needs hundreds of keys. They are independent, so `vmap` trains many in one pass."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from shutil import which
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from provider_node.service.model import Model
from splitveil.cache import Cache, digest
from splitveil.corpus import Corpus, Windows
from splitveil.model.causal_inverter import RATE_TIMES_WIDTH, CausalInverter, has_bfloat16, mixed_precision
from splitveil.model.slice import ModelSlice
from splitveil.progress import Progress
from user_node.rng import KeyedRandom
from user_node.schemes.tag import TagTrainer
from user_node.training.inverter_loss import first_weights
from user_node.training.keys import Key, TrainingConfig
from user_node.training.loop import TrainingTask, fresh_key, optimise
from user_node.training.paper_objective import TagObjective, local_steps, public_transformer
from user_node.training.trainer import SOFT_LABEL_TOP_K, KeySpec

TOKENS_AT_ONCE = {"cuda": 48_000, "cpu": 2_400}  # With more, a CPU's cache no longer holds a pass.
WORTH_COMPILING = 50  # keys. The compiler takes a minute or two.


class FirstLayers(nn.Module):
    """This runs the layers before the split with a key's weights in place of their own."""

    def __init__(self, stack: ModelSlice, split: int) -> None:
        super().__init__()
        self.model, self.stack, self.split = stack.model, stack, split

    def forward(self, rows: Tensor) -> Tensor:
        return self.stack.encode(rows, self.split)

    def under(self, weights: Mapping[str, Tensor], rows: Tensor) -> Tensor:
        own = {f"model.{name}": weight.to(self.stack.device) for name, weight in weights.items()}
        return functional_call(self, own, (rows,), tie_weights=False)  # type: ignore[no-any-return]

    def under_each(self, weights: Mapping[str, Tensor], rows: Tensor, halved: bool) -> Tensor:
        # Autocast does not reach into `vmap`. Of the fused kernels for attention, only a GPU's can be batched.
        weights = {name: weight.bfloat16() if halved else weight for name, weight in weights.items()}
        fused = [SDPBackend.FLASH_ATTENTION] if self.stack.device.type == "cuda" else []
        with sdpa_kernel([*fused, SDPBackend.MATH]):
            return torch.vmap(self.under)(weights, rows)


class Compiled:
    """The compiler cannot follow a slice's gates, so it is given a trace of the first call, whose shapes then hold."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._graph: Callable[..., Tensor] | None = None

    def __call__(self, *inputs: Any) -> Tensor:
        if self._graph is None:
            # The only branch on data asks whether the rows are packed, and they never are.
            trace = make_fx(lambda *each: self._function(*each), _error_on_data_dependent_ops=False)
            self._graph = torch.compile(trace(*inputs), dynamic=False)
        return self._graph(*inputs)


class KeyBatch(TrainingTask):
    """Each weight is that of all the keys, stacked. Adam treats every element alone, and each key is clipped alone."""

    Options = TagTrainer.Options

    def __init__(
        self, keys: Sequence[Key], encode: Callable[..., Tensor], objective: TagObjective, corpus: Corpus
    ) -> None:
        names, model = keys[0].weights(), objective.inverter.model
        stacked = {name: torch.stack([key.tensors[name].to(model.device) for key in keys]) for name in names}
        super().__init__(corpus, Key(keys[0].config, keys[0].tensors | stacked, keys[0].done))
        self._keys, self._encode, self._objective = keys, encode, objective
        self.learning_rate = RATE_TIMES_WIDTH / model.config.hidden_size

    def loss(self, step: int, rng: KeyedRandom) -> Tensor:
        return self._objective.loss(lambda rows: self._encode(self.key.weights(), rows.contiguous()), self._keys, step)

    def clip(self, weights: list[Tensor]) -> Tensor:
        gradients = [weight.grad.view(len(weight), -1) for weight in weights if weight.grad is not None]
        norms: Tensor = torch.stack([gradient.norm(dim=1) for gradient in gradients]).norm(dim=0)
        factors = (1 / (norms + 1e-6)).clamp_max(1)[:, None]
        for gradient in gradients:
            gradient.mul_(factors)
        return norms.sum()


@dataclass
class TagKeys:
    """These are keys with the paper's objective, each drawn from its name and kept in the cache.

    They are what `splitveil train` makes, but the next-token loss is worked out here and not asked for over the wire.
    """

    model: Model
    corpus: Corpus
    text: Windows
    config: TrainingConfig
    cache: Cache
    progress: Progress

    @cached_property
    def layers(self) -> FirstLayers:
        return FirstLayers(self.model.stack, self.config.split)

    @cached_property
    def objective(self) -> TagObjective:
        stack, split, options = self.model.stack, self.config.split, TagTrainer.Options(**self.config.options)
        length = self.config.length + options.tag
        path = self.cache.stored(
            f"inverter-{length}",
            lambda: public_transformer(stack, split, self.text, length, self.progress).state_dict(),
        )
        inverter = CausalInverter(stack.embeddings, stack.vocabulary, split)
        inverter.load_state_dict(safetensors.torch.load_file(path))
        return TagObjective(inverter, self.text, self._next_token_loss, options, self.config.length)

    @cached_property
    def _compiled(self) -> tuple[Callable[..., Tensor], TagObjective]:
        inverter = copy(self.objective.inverter)
        inverter.loss = Compiled(self.objective.inverter.loss)  # type: ignore[method-assign,assignment]
        encode = Compiled(partial(self.layers.under_each, halved=has_bfloat16(self.model.stack.device)))
        return encode, replace(self.objective, inverter=inverter)

    def train(self, targets: Mapping[str, Tensor | None], config: TrainingConfig | None = None) -> None:
        """Makes the keys of these names that are not yet stored. A target that is None is drawn."""
        config, options = config or self.config, self.objective.options
        missing = [name for name in targets if not self.cache.path(self._entry(name, config)).exists()]
        alone = local_steps(options.local_steps)
        # As in the paper, next-token training is a second run, on a key that the first has finished.
        first = config.model_copy(update={"steps": alone, "options": config.options | {"samples": None}})
        if continued := config.steps > alone:
            self.train({name: targets[name] for name in missing}, first)
        device = self.model.stack.device
        at_once = max(TOKENS_AT_ONCE.get(device.type, 0) // (options.batch * (config.length + options.tag)), 1)
        eager = partial(self.layers.under_each, halved=device.type == "cuda"), self.objective
        is_compiled = len(missing) >= WORTH_COMPILING and device.type == "cpu" and not continued and which("g++")
        for start in range(0, len(missing), at_once):
            names = missing[start : start + at_once]
            way = self._compiled if is_compiled and len(names) == at_once else eager
            keys = [self.load(name, first) if continued else self._fresh(name, targets[name]) for name in names]
            keys[0].config, task = config, f"Training tag keys {start + 1} to {start + len(names)} of {len(missing)}"
            optimise(batch := KeyBatch(keys, *way, self.corpus), None, task, self.progress)
            for number, (name, key) in enumerate(zip(names, keys, strict=True)):
                key.tensors |= {part: weights[number] for part, weights in batch.key.weights().items()}
                self.cache.stored(self._entry(name, config), key.tensors.copy)

    def load(self, name: str, config: TrainingConfig | None = None) -> Key:
        config = config or self.config
        return Key(config, safetensors.torch.load_file(self.cache.path(self._entry(name, config))), config.steps)

    def encode(self, key: Key, rows: Tensor) -> Tensor:
        with mixed_precision(self.model.stack.device):
            return torch.cat([self.layers.under(key.weights(), part) for part in rows.split(256)])

    def _entry(self, name: str, config: TrainingConfig) -> str:
        return f"key-{digest(name, config.model_dump(exclude={'corpus'}))}"

    def _fresh(self, name: str, target: Tensor | None) -> Key:
        rng, stack = KeyedRandom(name.encode()), self.model.stack
        length = self.config.length + self.objective.options.tag
        tensors = TagTrainer.secrets(self.model.chat, length, KeySpec(self.config, self.corpus, rng, []))
        tensors |= first_weights(stack, self.config.split) | ({} if target is None else {"target": target})
        return fresh_key(self.config, tensors, rng)

    def _next_token_loss(self, states: Tensor, rows: Tensor) -> Tensor:
        stack, split = self.model.stack, self.config.split
        with mixed_precision(stack.device):
            logprobs = stack.logits(states, split)[:, 1 - rows.shape[1] :].log_softmax(-1)
            plain, choices = stack.logits(stack.encode(rows[:, :-1], split), split).topk(SOFT_LABEL_TOP_K)
        return -(plain.softmax(-1) * logprobs.gather(-1, choices)).sum(-1).mean()
