"""This is the secrecy paper's experiment on tag keys, scored by its own measures, and then the attacks that it lacks.

Each seed is a victim with a key of its own. The states are taken straight from the keys, and go over no wire.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor
from torch.nn.functional import cross_entropy

from orchestration.cluster import Cargo
from orchestration.comparison.conditions import Conditions
from orchestration.comparison.figures import summarised
from orchestration.comparison.papers.claims import THEIRS
from orchestration.comparison.papers.tag_keys import TagKeys
from orchestration.comparison.papers.verdicts import key_check_failed
from orchestration.comparison.results import PointResult, Row, Run
from orchestration.nodes.foreground import default_split
from provider_node.attacks.alignment import fit_prototypes, read_aligned
from provider_node.attacks.known_target import reader
from provider_node.attacks.prototypes import Prototypes
from provider_node.evidence.case import Imitation
from provider_node.service.model import Model
from splitveil.cache import Cache, digest
from splitveil.corpus import Corpus, Windows
from splitveil.errors import BadInput, explain
from splitveil.files import write_private
from splitveil.model.causal_inverter import BATCH_SIZE, CausalInverter
from splitveil.model.inverter import token_codes
from splitveil.progress import Progress, silent, tracked
from user_node.schemes.tag import TagTrainer
from user_node.settings import TrainingSettings
from user_node.training.keys import Key
from user_node.training.paper_objective import local_steps

MESSAGES, CENTRED_OVER = 64, 16  # of each victim
ROWS_A_KEY, MOST_ROWS = 1024, 32_768  # The paper's attacker has the first from each imitation, up to the second.
FEW_IMITATIONS, FITTED_TOKENS = 10, 48_000  # for our attacks
OWN_KEY = "own_key_accuracy"  # The victim's own key is a perfect imitation, which no attacker has.
KNOWN_KEY, MUST_KNOW = "imitation_accuracy", 0.9
_WEAK = f"the paper's attacker read under {MUST_KNOW:.0%} behind a key that it was trained on"
SCORED_EVERY = 100
LEAST_STEPS, STEPS_A_KEY, MOST_STEPS = 1400, 20, 50_000

Figure = dict[str, Any]
_ROWS = TypeAdapter(list[Row])


class _Settings(BaseModel, extra="allow"):
    """Any others are the key's hyperparameters."""

    imitations: int
    split: PositiveInt | None = None
    length: Annotated[int, Field(ge=16)] | None = None
    next_token_steps: NonNegativeInt = 0


@dataclass
class Study:
    keys: TagKeys
    held_out: Windows
    seeds: Sequence[int]

    @cached_property
    def victims(self) -> list[Key]:
        self.keys.train(names := dict.fromkeys(f"victim {seed}" for seed in self.seeds))
        return list(map(self.keys.load, names))

    @cached_property
    def sent(self) -> list[Imitation]:
        return list(map(self._scored, self.victims))

    def imitations(self, count: int, rows: int, tagged: int) -> Iterator[Imitation]:
        self.keys.train(names := dict.fromkeys(f"imitation {number}" for number in range(count)))
        for name in tracked(list(names), "Encoding text with the imitations", self.keys.progress):
            yield self._encoded(self.keys.load(name), self.keys.text, rows, tagged)

    def papers_attack(self, count: int) -> Iterator[list[Figure]]:
        """Half of its rows are tagged. As in the paper, it is scored where its loss on the victim is lowest."""
        rows, sent, generator = min(ROWS_A_KEY, MOST_ROWS // count), self.sent, torch.Generator().manual_seed(0)
        states, tokens = map(torch.cat, zip(*self.imitations(count, rows, rows // 2), strict=True))

        def batch() -> tuple[Tensor, Tensor]:
            picked = torch.randint(len(states), (BATCH_SIZE,), generator=generator)
            return states[picked], tokens[picked]

        attacker = CausalInverter(batch()[0], self.keys.model.stack.vocabulary, self.keys.config.split)
        steps, lowest = min(LEAST_STEPS + STEPS_A_KEY * count, MOST_STEPS), [(torch.inf, 0.0)] * len(sent)
        for done in attacker.fit(batch, steps):
            self.keys.progress(f"Training the paper's attacker on {count} imitations", done, steps)
            if done % SCORED_EVERY == 0 or done == steps:
                scores = (
                    (float(attacker.loss(*each)), _share(attacker.read(each.states), each.tokens)) for each in sent
                )
                lowest = list(map(min, lowest, scores))
        # As a control, it must read new text under a key that it was trained on.
        known = self._scored(self.keys.load("imitation 0"))
        control = _figure("", KNOWN_KEY, _share(attacker.read(known.states), known.tokens))
        for loss, share in lowest:
            yield [_figure(THEIRS, "cross_entropy", loss), _figure(THEIRS, "prompt_tokens", share), control]

    def checks(self) -> Iterator[list[Figure]]:
        stack, split, objective = self.keys.model.stack, self.keys.config.split, self.keys.objective
        for key, (states, _) in zip(self.victims, self.sent, strict=True):
            figures = objective.check(partial(self.keys.encode, key), key)
            tag, rows = objective.options.tag, self._rows(key, self.held_out, MESSAGES, MESSAGES)
            pairs = states[:, tag:], stack.encode(rows[:, tag:-1], split)
            labels = rows[:, tag + 1 :].to(stack.device)
            own, plain = (float(cross_entropy(stack.logits(each, split).mT, labels)) for each in pairs)
            figures |= {"loss_gap": own - plain, "plain_loss": plain}
            yield [_figure("", name, value) for name, value in figures.items()]

    def our_attacks(self, few: int) -> Iterator[list[Figure]]:
        """The first two read a log of a few messages, and `known-target` reads one. The rest are its controls."""
        keys, codes = self.keys, token_codes(self.keys.model.stack.embeddings)
        tag, rows = keys.objective.options.tag, max(FITTED_TOKENS // keys.config.length, 2)
        imitations = [Imitation(*(each[:, tag:] for each in own)) for own in self.imitations(few, rows, rows)]
        prior = (keys.text.tokens.bincount(minlength=len(codes)) + 1).log().to(codes.device)
        centred = Prototypes(codes, prior, (((own - own.mean(0)).flatten(0, 1), t.flatten()) for own, t in imitations))
        prototypes = fit_prototypes(codes, prior, imitations)
        seen = {
            f"imitation of {seed}": keys.objective.inverter.read(each.states[:1])[0]
            for seed, each in zip(self.seeds, self.sent, strict=True)
        }
        keys.train(seen)
        for name, victim, (states, tokens) in zip(seen, self.victims, self.sent, strict=True):
            logs = states[:, tag:].float().split(CENTRED_OVER)
            guesses = {
                "prototypes": centred.read(torch.cat([log - log.mean(0) for log in logs])),
                "alignment": torch.cat([read_aligned(prototypes, list(log)) for log in logs]).view(len(states), -1),
            }
            stand_ins = {"known-target": keys.load(name), "other-target": keys.load("imitation 0"), OWN_KEY: victim}
            for attack, key in stand_ins.items():
                imitation = self._encoded(key, keys.text, rows, rows)
                guesses[attack] = reader(codes, prior, imitation).read(states[:, tag:].float())
            yield [_figure(attack, "prompt_tokens", _share(read, tokens[:, tag:])) for attack, read in guesses.items()]

    def _scored(self, key: Key) -> Imitation:
        """Gives held-out messages under the key. Neither the tag nor the template is scored."""
        states, tokens = self._encoded(key, self.held_out, MESSAGES, MESSAGES)
        tokens[torch.isin(tokens, torch.tensor(sorted(self.keys.model.chat.special)))] = -1
        tokens[:, : self.keys.objective.options.tag] = -1
        return Imitation(states, tokens)

    def _rows(self, key: Key, text: Windows, count: int, tagged: int) -> Tensor:
        return replace(self.keys.objective, text=text).rows([key], [key.rng().child("sent")], count, tagged)[0][0]

    def _encoded(self, key: Key, text: Windows, count: int, tagged: int) -> Imitation:
        rows = self._rows(key, text, count, tagged)[:, :-1]
        return Imitation(self.keys.encode(key, rows), rows.clone())


def _figure(attack: str, metric: str, value: float) -> Figure:
    """Each victim sends other text, so the spread between the victims holds all of the error."""
    metric, attack = (attack, "") if attack == OWN_KEY else (metric, attack)
    return {"attack": attack, "metric": metric, "value": value, "low": value, "high": value}


def _share(read: Tensor, tokens: Tensor) -> float:
    return float((read == tokens)[tokens >= 0].float().mean())


def _windows(corpus: Corpus, model: Model, cache: Cache) -> Windows:
    path = cache.stored("text", lambda: {"tokens": corpus.tokens(model.chat)})
    return Windows(safetensors.torch.load_file(path)["tokens"], model.chat)


@torch.no_grad()
def study(
    settings: dict[str, Any], seeds: Sequence[int], conditions: Conditions, folder: Path, progress: Progress
) -> PointResult:
    try:
        given = _Settings.model_validate(settings)
    except ValidationError as error:
        raise BadInput(f"--set {explain(error)}") from None
    model, (corpus, others) = Model.load(conditions.model, conditions.device), Corpus.load(conditions.corpus).split()
    text, held_out = (_windows(each, model, Cache(folder, model.fingerprint, each.digest)) for each in (corpus, others))
    count, options = given.imitations, given.model_extra or {}
    split = given.split or conditions.split or default_split(model.stack)
    training = TrainingSettings(size=conditions.size, corpus=conditions.corpus, length=given.length)
    training.options = options | {"objective": "paper"}
    config = TagTrainer.configure(training, None, model.stack.context, scheme="tag", model="", split=split)[0]
    config.steps = local_steps(config.options["local_steps"]) + given.next_token_steps
    cache = Cache(folder, model.fingerprint, corpus.digest, split)
    own = Study(TagKeys(model, corpus, text, config, cache, progress), held_out, seeds)
    about: dict[str, Any] = {
        "scheme": "tag",
        "settings": config.options | settings,
        "verdict": "leaks",
        "model": conditions.model_name,
    }
    about |= {"split": split, "budget": conditions.size, "version": version("splitveil")}

    def measured(part: str, figures: Iterator[list[Figure]]) -> list[Row]:
        path = cache.path(digest(part, config.model_dump(exclude={"corpus"}), list(seeds)), "json")
        if not path.exists():
            rows = []
            for seed, (_, tokens), listed in zip(seeds, own.sent, figures, strict=True):
                blind = _share(text.tokens.bincount().argmax(), tokens)
                shared = about | {"seed": seed, "blind": blind, "count": int((tokens >= 0).sum())}
                rows += [Row.model_validate(shared | each) for each in listed]
            write_private(path, _ROWS.dump_json(rows))
        return [row.model_copy(update=about) for row in _ROWS.validate_json(path.read_bytes())]

    few = min(count, FEW_IMITATIONS)
    rows = measured("checks", own.checks()) + measured(f"{count} imitations", own.papers_attack(count))
    rows += measured(f"ours, {few}", own.our_attacks(few))
    read = any(row.metric == "prompt_tokens" and (row.value or 0) > 2 * (row.blind or 0) for row in rows)
    verdict = "leaks" if read else "inconclusive" if key_check_failed(rows) else "not beaten"
    is_weak = any(row.metric == KNOWN_KEY and (row.value or 0) < MUST_KNOW for row in rows)
    rows = [row.model_copy(update={"verdict": verdict, "doubt": _WEAK if is_weak else ""}) for row in rows]
    label = " ".join(["tag", *(f"{name}={value}" for name, value in settings.items())])
    return summarised(label, "tag", settings, [Run(seed=seed, home=folder) for seed in seeds], rows)


def on_worker(cargo: Cargo, settings: dict[str, Any], seeds: Sequence[int], conditions: Conditions) -> PointResult:
    return study(settings, seeds, conditions.moved(cargo.find), cargo.folder / "keys", silent)
