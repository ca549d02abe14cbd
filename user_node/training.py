"""Making a key, and what a scheme must supply for it."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from splitveil.progress import Progress
from user_node.draws import Draws
from user_node.keys import Key, Keyring, Recipe
from user_node.learning import Learner, descend, fresh_key
from user_node.remote import Remote
from user_node.settings import TrainingSettings
from user_node.shared import Shared

SOFT_CHOICES = 32


@dataclass(frozen=True)
class Order:
    """All that a fresh key is made from."""

    recipe: Recipe
    corpus: Corpus
    draws: Draws
    messages: list[list[tuple[str, str]]]


class Trainer(Learner):
    """A scheme's way of making a key. `corpus` is public: the provider can read whatever is trained on."""

    trains_encoder = True  # False spares the audit from training its imitations
    for_messages = False  # whether it is made for the very messages that it will carry

    def __init__(self, shared: Shared, remote: Remote, corpus: Corpus, key: Key) -> None:
        super().__init__(corpus, key)
        self.shared, self.remote = shared, remote

    @classmethod
    def draw(cls, shared: Shared, order: Order) -> dict[str, Tensor]:
        """A fresh key's tensors."""
        return {}

    def rows(self, draws: Draws, length: int | None = None) -> Tensor:
        """A batch of public rows, with one token more than the length, which is the last one's label."""
        return self.corpus.rows(self.shared.chat, self.options.batch, (length or self.key.recipe.length) + 1, draws)

    def next_token_loss(self, states: Tensor, layer: int, rows: Tensor) -> Tensor:
        """Through the provider's gradient. `states` are of `rows` less their last token, behind any prefix."""
        prefix = states.shape[1] - rows.shape[1] + 1
        if self.key.recipe.target == "labels":
            return self.remote.loss(states, layer, pad(rows[:, 1:], (prefix, 0), value=-1))
        choices, logprobs = self.remote.predict(self.shared.stack.encode(rows[:, :-1], layer), layer, SOFT_CHOICES)
        behind = (0, 0, prefix, 0)
        return self.remote.loss(states, layer, pad(choices, behind, value=-1), pad(logprobs.softmax(-1), behind))


def train(
    name: str,
    method: type[Trainer],
    settings: TrainingSettings,
    shared: Shared,
    remote: Remote,
    keyring: Keyring,
    draws: Draws,
    progress: Progress,
) -> Key:
    """Make the key, or go on from its checkpoint, or train a finished key further."""
    path, checkpoint, offer = keyring.path(name), keyring.checkpoint_path(name), shared.offer
    key = next((keyring.read(each) for each in (checkpoint, path) if each.exists()), None)
    room = min(offer.context, offer.max_positions)
    fixed = {"scheme": name, "model": offer.model, "split": shared.split, "tail": offer.tail}
    recipe, corpus = method.recipe(settings, key.recipe if key else None, room, **fixed)
    if key and method.continues(key.recipe, recipe) and not (method.for_messages and settings.messages):
        recipe.tail = key.recipe.tail
        if key.done >= recipe.steps and not checkpoint.exists():
            if (recipe.length, recipe.target) != (key.recipe.length, key.recipe.target):
                raise BadInput(f"the {name} key has had its {key.done} steps; to train it further, give more --steps")
            return key
    else:
        tensors = method.draw(shared, Order(recipe, corpus.split()[0], draws, settings.messages))
        key = fresh_key(recipe, {part: tensor.to(shared.device) for part, tensor in tensors.items()}, draws)
    key.recipe, task = recipe, f"Training the {name} key"
    progress(task, key.done, recipe.steps)
    descend(method(shared, remote, corpus.split()[0], key), checkpoint, task, progress)
    key.optimiser, key.recipe.steps = {}, key.done
    if (old := keyring.get(name)) and not _grew_from(old, key, method):
        path.replace(path.with_suffix(f".replaced-{old.id}"))
    key.save(path)
    checkpoint.unlink(missing_ok=True)
    return key


def _grew_from(old: Key, key: Key, method: type[Trainer]) -> bool:
    """Training changes only a key's weights, and never its tags, targets and seed."""
    drawn = [name for name, tensor in old.tensors.items() if not tensor.is_floating_point()]
    same = all(name in key.tensors and old.tensors[name].cpu().equal(key.tensors[name].cpu()) for name in drawn)
    return same and method.continues(old.recipe, key.recipe)
