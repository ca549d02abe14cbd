"""Encoders made by the user's own method with fresh keys, for the imitation attack. No key of the user's is read."""

import hashlib
import inspect
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from orchestration.audit.truth import units_of
from provider_node.evidence.case import Imitation
from provider_node.evidence.public import Public
from provider_node.evidence.streams import NO_GUESS
from splitveil.chat import Message
from splitveil.errors import BadInput
from user_node.client import Client
from user_node.draws import Draws
from user_node.keys import Recipe
from user_node.ledger import ConversationEntry, MessageEntry, Placed
from user_node.marks import Marked
from user_node.scheme import Scheme
from user_node.schemes import find_scheme
from user_node.settings import TrainingSettings
from user_node.standin.policy import Policy
from user_node.standin.step import StandIns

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
    if scheme.encoder is None and not _has_text_to_learn(scheme):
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
    parts = [scheme.text_step if _has_text_to_learn(scheme) else None, scheme.encoder, scheme.trainer]
    # A researcher's edit to their file must not be answered from the cache.
    sources = [inspect.getsourcefile(inspect.getmodule(part) or Scheme) for part in parts if part]
    method = hashlib.sha256(b"".join(Path(source).read_bytes() for source in sources if source))
    method.update(f"{entry.split} {recipe or scheme.name} {parts[0] and entry.settings.policy}".encode())
    name, encoders = method.hexdigest()[:16], []
    for number in range(public.budget.imitations):
        make = partial(_make, scheme, entry.settings.policy, recipe, public, partial(scratch, entry.split), number)
        found = public.cached(f"imitation-{name}-{number}", make)
        encoders.append(Imitation(found["states"], found["tokens"].cpu()))
    return Imitated(name, encoders, shortfall)


def _make(
    scheme: Scheme, policy: Policy, recipe: Recipe | None, public: Public, scratch: Callable[[], Client], number: int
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
    for real in public.corpus.split()[0].rows(public.chat, count, length, draws).tolist():
        if _has_text_to_learn(scheme):
            row, real = _through_text_step(scheme, policy, public, length, draws)
        else:
            real[1:] = [
                draws.randrange(public.stack.vocabulary) if draws.random() < 0.25 else each for each in real[1:]
            ]
            row = real
        encoder = scheme.start_encoder(client.shared, key, Draws.fresh())
        states.append(encoder.encode(row, 0))
        tokens.append(torch.full((len(states[-1]),), NO_GUESS))
        tokens[-1][[encoder.position(index) for index in range(length)]] = torch.tensor(real)
    return {"states": torch.stack(states), "tokens": torch.stack(tokens)}


def _has_text_to_learn(scheme: Scheme) -> bool:
    """Stand-ins are drawn without sight of what they replace. Any other text step may be a code that can be broken."""
    return scheme.text_step not in (None, StandIns)


def _through_text_step(
    scheme: Scheme, policy: Policy, public: Public, length: int, draws: random.Random
) -> tuple[list[int], list[int]]:
    """The tokens that would be sent, and at each position the real token that it stands for."""
    texts, sent, real = public.corpus.split()[0].texts("user", "assistant"), list[int](), list[int]()
    step = scheme.start_text_step(policy, Draws.fresh())
    while len(sent) < length:
        outgoing = step.hide(Marked(text := draws.choice(texts)))
        rendering = public.chat.render([Message("user", outgoing.text)])
        pairs = enumerate(zip(rendering.tokens, rendering.places, strict=True), len(sent))
        placed = [Placed(position, token, place.start, place.end) for position, (token, place) in pairs if place]
        message = MessageEntry(
            turn=0, role="user", real=text, sent=outgoing.text, tokens=placed, swaps=list(outgoing.swaps)
        )
        sent, real = sent + rendering.tokens, real + rendering.tokens
        for unit in units_of(message, public.chat):
            for position, token in zip_longest(unit.positions, unit.tokens[: len(unit.positions)], fillvalue=NO_GUESS):
                real[position] = token
    return sent[:length], real[:length]
