"""Encoders made by the user's own method with fresh keys, for the imitation attack. No key of the user's is read."""

import hashlib
import inspect
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from provider_node.evidence.case import Imitation
from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS
from splitveil.errors import BadInput
from user_node.client import Client
from user_node.draws import Draws
from user_node.keys import Recipe
from user_node.ledger import ConversationEntry
from user_node.scheme import Scheme
from user_node.schemes import find_scheme
from user_node.settings import TrainingSettings

KEYLESS_LENGTH = 128


class Imitated(NamedTuple):
    name: str  # the same for schemes that share a method
    encoders: list[Imitation]
    shortfall: str = ""  # why it is weaker than the real thing, or is missing


def imitate(
    entry: ConversationEntry, public: Public, scratch: Callable[[int], Client], plugins: Sequence[str]
) -> Imitated:
    try:
        scheme = find_scheme(entry.settings.scheme, plugins)
    except BadInput:
        return Imitated("", [], f"{entry.settings.scheme} is not built in; give audit its --plugin")
    if scheme.encoder is None:
        # Its method is the public encoder.
        rows = public.rows[: public.budget.imitation_tokens // public.rows.shape[1]]
        found = public.cached(
            f"imitation-public-{entry.split}", lambda: {"states": public.states(entry.split)[: len(rows)]}
        )
        return Imitated(f"public-{entry.split}", [Imitation(found["states"], rows.clone())])
    recipe, shortfall = entry.recipe, ""
    if recipe and (most := public.budget.imitation_steps) and recipe.steps > most:
        shortfall = f"its keys had {most} training steps, not the {recipe.steps} of yours; use --budget full"
        recipe = recipe.model_copy(update={"steps": most})
    sources = (
        inspect.getsourcefile(inspect.getmodule(part) or Scheme) for part in (scheme.encoder, scheme.trainer) if part
    )
    method = hashlib.sha256(b"".join(Path(source).read_bytes() for source in sources if source))
    method.update(f"{entry.split} {recipe or scheme.name}".encode())
    name, encoders = method.hexdigest()[:16], []
    for number in range(public.budget.imitations):
        make = partial(_make, scheme, recipe, public, partial(scratch, entry.split), number)
        found = public.cached(f"imitation-{name}-{number}", make)
        encoders.append(Imitation(found["states"], found["tokens"].cpu()))
    return Imitated(name, encoders, shortfall)


def _make(
    scheme: Scheme, recipe: Recipe | None, public: Public, scratch: Callable[[], Client], number: int
) -> dict[str, Tensor]:
    client, key = scratch(), None
    if recipe:
        # What a key was trained on is public: the provider saw it go by.
        corpus = recipe.corpus if recipe.corpus and recipe.corpus.is_file() else None
        settings = TrainingSettings(steps=recipe.steps, length=recipe.length, target=recipe.target, corpus=corpus)
        client.keyring.path(scheme.key_name).unlink(missing_ok=True)
        task = f"Imitating {scheme.key_name}, key {number + 1} of {public.budget.imitations}"
        with torch.enable_grad():
            key = client.train(scheme.name, settings, lambda _, done, total: public.progress(task, done, total))
    length = recipe.length if recipe else min(KEYLESS_LENGTH, public.stack.context // 2)
    count, draws = max(public.budget.imitation_tokens // length, 2), random.Random(number)
    states, tokens = [], []
    for row in public.corpus.split()[0].rows(public.chat, count, length, draws).tolist():
        row[1:] = [draws.randrange(public.stack.vocabulary) if draws.random() < 0.25 else token for token in row[1:]]
        encoder = scheme.start_encoder(client.shared, key, Draws.fresh())
        states.append(encoder.encode(row, 0))
        tokens.append(torch.full((len(states[-1]),), NO_GUESS))
        tokens[-1][[encoder.position(index) for index in range(length)]] = torch.tensor(row)
    return {"states": torch.stack(states), "tokens": torch.stack(tokens)}
