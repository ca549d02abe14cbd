"""Making a key: the loop, its checkpoints, and what a scheme must supply."""

import random
import time
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from splitveil.corpus import Corpus
from splitveil.errors import BadInput, Fault
from splitveil.progress import Progress
from user_node.keys import Key, Keyring, Recipe
from user_node.remote import Remote
from user_node.settings import DEFAULT_LENGTH, TrainingSettings
from user_node.shared import Shared

CHECKPOINT_SECONDS = 30
WARM_UP_STEPS = 5


class Trainer(ABC):
    """A scheme's way of making a key. `corpus` is public: the provider can read whatever is trained on."""

    steps = 100
    length = DEFAULT_LENGTH
    learning_rate = 1e-3
    spare_positions = 0  # those that its encoder adds to a conversation

    def __init__(self, shared: Shared, remote: Remote, corpus: Corpus, key: Key) -> None:
        self.shared, self.remote, self.corpus, self.key = shared, remote, corpus, key

    @classmethod
    @abstractmethod
    def draw(cls, shared: Shared, recipe: Recipe) -> dict[str, Tensor]:
        """A fresh key's tensors."""

    def parameters(self) -> dict[str, Tensor]:
        """What is trained, by its name in the key."""
        return {name: tensor for name, tensor in self.key.tensors.items() if tensor.is_floating_point()}

    @abstractmethod
    def loss(self, step: int, draws: random.Random) -> Tensor:
        """`draws` is for picking public text, and is the same when a step is repeated."""


def train(
    name: str,
    method: type[Trainer],
    settings: TrainingSettings,
    shared: Shared,
    remote: Remote,
    keyring: Keyring,
    progress: Progress,
) -> Key:
    """Make the key, or go on from its checkpoint, or train a finished key further."""
    paths = [path for path in (keyring.checkpoint_path(name), keyring.path(name)) if path.exists()]
    key = keyring.read(paths[0]) if paths else None
    recipe, corpus = _recipe(name, method, settings, shared, key)
    if key and key.done >= recipe.steps and paths[0] == keyring.path(name):
        if recipe.model_dump(exclude={"steps", "corpus"}) != key.recipe.model_dump(exclude={"steps", "corpus"}):
            raise BadInput(f"the {name} key has had its {key.done} steps; to train it further, give more --steps")
        return key
    key = key or Key(recipe, method.draw(shared, recipe))
    key.recipe = recipe
    progress(f"Training the {name} key", key.done, recipe.steps)
    _descend(method(shared, remote, corpus.split()[0], key), keyring, progress)
    key.optimiser, key.recipe.steps = {}, key.done
    key.save(keyring.path(name))
    keyring.checkpoint_path(name).unlink(missing_ok=True)
    return key


def _recipe(
    name: str, method: type[Trainer], settings: TrainingSettings, shared: Shared, key: Key | None
) -> tuple[Recipe, Corpus]:
    room = min(shared.offer.context, shared.offer.max_positions) - method.spare_positions
    start = {"steps": method.steps, "length": min(method.length, room), "target": "labels", "corpus": None}
    chosen: dict[str, Any] = (key.recipe.model_dump() if key else start) | settings.model_dump(exclude_none=True)
    if chosen["length"] > room:
        raise BadInput(f"a {name} key for this model can be trained for at most {room} tokens")
    corpus = Corpus.load(chosen["corpus"])
    fixed = {"scheme": name, "model": shared.offer.model, "split": shared.split, "corpus_digest": corpus.digest}
    return Recipe.model_validate(chosen | fixed), corpus


def _descend(trainer: Trainer, keyring: Keyring, progress: Progress) -> None:
    key, parameters = trainer.key, trainer.parameters()
    if not parameters:
        key.done = key.recipe.steps
        return
    weights = [weight.requires_grad_() for weight in parameters.values()]
    optimiser = torch.optim.AdamW(weights, weight_decay=0, betas=(0.9, 0.98), fused=True)
    for full_name, moment in key.optimiser.items():
        name, _, kind = full_name.rpartition("/")
        optimiser.state[parameters[name]][kind] = moment

    def keep() -> None:
        key.tensors |= {name: weight.detach() for name, weight in parameters.items()}
        key.optimiser = {
            f"{name}/{kind}": moment
            for name, weight in parameters.items()
            for kind, moment in optimiser.state[weight].items()
        }

    saved = time.monotonic()
    try:
        for step in range(key.done, key.recipe.steps):
            loss = trainer.loss(step, random.Random(step))
            optimiser.zero_grad()
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                raise Fault("training diverged; the last good step is kept")
            taken = max((int(state.get("step", 0)) for state in optimiser.state.values()), default=0)
            pace = min((taken + 1) / WARM_UP_STEPS, 1.0, 2 * (1 - step / key.recipe.steps))
            optimiser.param_groups[0]["lr"] = trainer.learning_rate * pace
            optimiser.step()
            key.done = step + 1
            progress(f"Training the {key.recipe.scheme} key", key.done, key.recipe.steps)
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                keep()
                key.save(keyring.checkpoint_path(key.recipe.scheme))
                saved = time.monotonic()
    finally:
        keep()
        if key.done < key.recipe.steps:
            key.save(keyring.checkpoint_path(key.recipe.scheme))
