"""This module gathers what a provider read of a scheme's conversations, and says what it could infer from that."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from scipy import stats
from scipy.cluster.hierarchy import DisjointSet

from orchestration.audit.attacking import AttackResults, reconstruct
from orchestration.audit.inference import controls
from orchestration.audit.inference.guessing import GUESSES, Gap, Guesser
from orchestration.audit.inference.models import AttackerModels
from orchestration.audit.inference.result import Finding, Inference, InferenceAttack, Rate
from orchestration.audit.inference.scoring import Guesses, Hidden, Scope, SeenRequest, Trial, gaps_to_try
from orchestration.audit.scoring.ground_truth import GroundTruth, Secret, View
from orchestration.audit.scoring.hits import FOUND_ANYWHERE_FROM
from orchestration.audit.scoring.statistics import CONFIDENCE
from provider_node.evidence.public import Budget, Public
from provider_node.evidence.streams import Stream
from provider_node.service.model import Model
from splitveil.corpus import Corpus
from splitveil.progress import Progress, tracked
from user_node.schemes.standin import STANDIN

PUBLIC_TEXTS = 200


class _Kind(NamedTuple):
    attack: Any
    question: str
    did: str
    control_needs: float


CONTEXT = _Kind("context", "Can a hidden value be guessed from the words around it?", "guessed {} hidden values", 0.5)
FAKE_SPANS = _Kind("fake-spans", "Can the stand-ins be told from real names and numbers?", "spotted {} stand-ins", 0.85)
LINKING = _Kind(
    "request-linking", "Can the requests of one scope be linked?", "linked {} requests to their scope", 0.85
)


class InferenceAuditor:
    """Give it what the provider read with `read_log` or `read`, and then call `infer` for each scheme."""

    def __init__(self, corpus: Corpus, budget: Budget, progress: Progress, named: str | None, device: str) -> None:
        self._public = corpus.split()[1].texts("user", "assistant")[:PUBLIC_TEXTS]
        self._most, self._progress = budget.guessed_gaps, progress
        self._models = AttackerModels(named, budget.guessing_parameters, device)
        self._read: dict[View, Sequence[SeenRequest]] = {}

    def read(self, view: View, requests: Sequence[SeenRequest]) -> None:
        self._read[view] = requests

    def read_log(self, truths: Sequence[GroundTruth], attacked: AttackResults, model: Model, public: Public) -> None:
        """The ledger says only which conversations to read. Their text is the provider's own reconstruction."""
        self._models.offer(model)
        breaks = "|".join(re.escape(public.chat.decode([token])) for token in public.chat.special) or "\0"
        own = (truth for truth in truths if STANDIN.name in truth.entry.settings.scheme.split("+"))
        for view in {aligned.view for truth in own for aligned in truth.messages}:
            if isinstance(view, Stream) and not view.is_sealed:
                texts = re.split(breaks, reconstruct(view, attacked, public).text)
                self.read(view, [SeenRequest(view.call.call, tuple(filter(str.strip, texts)))])

    def infer(self, truths: Sequence[GroundTruth]) -> Inference | None:
        """Returns None if the provider read no stand-in in these conversations."""
        scopes = [scope for scope in map(self._scope, _by_scope(truths)) if scope.requests]
        if not any(scope.hidden for scope in scopes):
            return None
        trial = Trial(scopes)
        guesses = self._guess(gaps := gaps_to_try(trial.found)[: self._most])
        values, guessed = list(trial.each_value(guesses)), trial.guessed(guesses)
        model = self._model.source if guesses and self._model else ""
        untried = "no stand-in that it picked out was a name or a short number"
        if gaps and not self._model:
            untried = self._models.why_none()
        context = _judged(CONTEXT, guessed, untried, lambda: self._context_control)
        if guessed:
            context.in_words += f" It had {GUESSES} guesses at each, by {model}."
            if left := len(values) - guessed.count:
                context.in_words += f" Values that it did not try: {left}."
        attacks = [
            context,
            _judged(FAKE_SPANS, trial.seen_as_fake(self._public), "", lambda: self._errands.seen_as_fake(self._public)),
            _judged(
                LINKING,
                trial.linked(),
                "it needs two scopes, and one of them with more than one request",
                lambda: self._errands.linked(),
            ),
        ]
        return Inference(model=model, attacks=attacks, each_value=values)

    def _scope(self, truths: Sequence[GroundTruth]) -> Scope:
        """The branches of one call are one request, since the provider sees that they belong together."""
        texts: dict[int, dict[str, None]] = {}
        for view in dict.fromkeys(aligned.view for truth in truths for aligned in truth.messages):
            for request in self._read.get(view, ()):
                texts.setdefault(request.order, {}).update(dict.fromkeys(request.texts))
        hidden = [
            Hidden(truth.entry.settings.name, secret.value, stand_ins)
            for truth in truths
            for secret in truth.secrets
            if (stand_ins := _stand_ins(secret))
        ]
        return Scope([SeenRequest(order, tuple(own)) for order, own in texts.items()], hidden)

    def _guess(self, gaps: Sequence[Gap]) -> Guesses:
        if not gaps or not self._model:
            return {}
        guesser = Guesser(self._model)
        return {gap: guesser.guess(gap) for gap in tracked(gaps, "Guessing hidden values", self._progress)}

    @cached_property
    def _model(self) -> Model | None:
        return self._models.best()

    @cached_property
    def _context_control(self) -> Rate | None:
        trial = controls.given_away()
        return trial.guessed(self._guess(gaps_to_try(trial.found)))

    @cached_property
    def _errands(self) -> Trial:
        return controls.errands()


def _by_scope(truths: Sequence[GroundTruth]) -> list[list[GroundTruth]]:
    """No record names a scope, but only within one does a value keep its stand-in from conversation to conversation."""
    scopes, first = DisjointSet(range(len(truths))), dict[tuple[str, str], int]()
    for number, truth in enumerate(truths):
        for secret in (*truth.secrets, *truth.repeats):
            for stand_in in _stand_ins(secret):
                if len(stand_in) >= FOUND_ANYWHERE_FROM:
                    scopes.merge(first.setdefault((secret.value, stand_in), number), number)
    return [[truths[number] for number in own] for own in sorted(map(sorted, scopes.subsets()))]


def _stand_ins(secret: Secret) -> tuple[str, ...]:
    """A value of several words may be several swaps, whose stand-ins are joined here."""
    sent = []
    for aligned, span in secret.places:
        swaps = [each for each in aligned.message.swaps if each.real.start < span.end and span.start < each.real.end]
        sent += [aligned.message.sent[swaps[0].sent.start : swaps[-1].sent.end].strip()] if swaps else []
    return tuple(dict.fromkeys(filter(None, sent)))


def _judged(kind: _Kind, score: Rate | None, why_not: str, run_control: Callable[[], Rate | None]) -> InferenceAttack:
    if score is None:
        words = f"The attack did not run, as {why_not}."
        return InferenceAttack(attack=kind.attack, question=kind.question, finding="not run", in_words=words)
    control = run_control()
    passed = bool(control and control.rate >= kind.control_needs and _beats_chance(control.hits, control))
    words = (
        f"The attack {kind.did.format(f'{score.hits} of {score.count}')} "
        f"({score.rate:.0%}, with a 95% interval of {score.low:.0%} to {score.high:.0%}), where chance gives "
        f"{score.chance:.0%}."
    )
    finding: Finding = "inconclusive"
    if _beats_chance(score.hits, score):
        finding = "beats chance"
    elif not passed:
        words += " That says little, because it also failed on text that gives the answer away."
    elif not _beats_chance(score.count, score):
        words += " With so few, even a perfect score could be luck."
    else:
        finding = "not beaten"
    return InferenceAttack(
        attack=kind.attack,
        question=kind.question,
        finding=finding,
        in_words=words,
        score=score,
        control=control,
        control_passed=passed,
    )


def _beats_chance(hits: int, rate: Rate) -> bool:
    return bool(stats.binom.sf(hits - 1, rate.count, rate.chance) < 1 - CONFIDENCE)
