"""These are the four checks behind the verdict `proved`. The last three are of the whole log and of this build."""

import math
from collections.abc import Sequence

from orchestration.audit.result import METRICS, Check, Outcome, SchemeResult
from orchestration.audit.scoring.blind import BlindBaseline
from orchestration.audit.sealed.scratch_runs import ScratchRuns, Setup, scratch_runs
from provider_node.evidence.case import Attack
from provider_node.evidence.public import Public
from provider_node.evidence.sealed_masks import MaskTests
from provider_node.log.sealed import SealedRecord
from provider_node.service.model import Model
from splitveil.errors import BadInput, Fault
from splitveil.sealed.plan import Ending

MUST_BE_READ = 0.99
LEAD_BY_LUCK = 1e-3  # A lead over the blind guess that is less likely than this is a leak.
MASKS_BY_LUCK = 1e-6  # Sound masks fail each of their tests about this often.
LEAST_TOKENS = 16  # With fewer, even a perfect reading could be luck.


def attacks_check(scheme: SchemeResult) -> Check:
    """Elsewhere a lead that luck gives once in twenty is a leak. Here it settles nothing, either way."""
    prompt, leads = scheme.prompt_tokens, [scheme[metric] for metric in METRICS if scheme[metric].beats_blind]
    outcome: Outcome = "passed"
    if not prompt.count:
        return Check(check="attacks", outcome="not run", detail="No attack ran on a prompt.")
    detail = (
        f"The best of {len(scheme.attacks)} attacks read {prompt.hits} of {prompt.count} prompt tokens, "
        f"and the blind guess {round((prompt.blind or 0) * prompt.count)}."
    )
    if any(each.p is not None and each.p < LEAD_BY_LUCK for each in leads):
        outcome = "failed"
    elif leads:
        outcome, detail = (
            "too little data",
            f"{detail} An attack has a lead that may be luck, and more text would tell.",
        )
    elif prompt.count < LEAST_TOKENS:
        outcome, detail = "too little data", f"{detail} It takes {LEAST_TOKENS} tokens to tell a leak from luck."
    return Check(check="attacks", outcome=outcome, detail=detail)


class LogChecks:
    """Call `examine` for each model that has sealed calls in the log, and then `conclude` once."""

    def __init__(self, to_replay: int | None) -> None:
        self._masks = MaskTests(math.inf if to_replay is None else to_replay)
        self._scratch_masks = MaskTests(0)
        self._runs: list[ScratchRuns] = []
        self._not_run = ""
        self._endings: set[Ending] = set()

    def examine(
        self,
        records: Sequence[SealedRecord],
        padded: Sequence[bool],
        model: Model,
        public: Public,
        attacks: Sequence[Attack],
        blind: BlindBaseline,
    ) -> None:
        """`padded` says of each record whether the ledger has it as padded."""
        self._masks.read(records, model, public.progress)
        self._endings |= {each.plan.ending for each in records}
        setups = {
            Setup(each.call.split, model.stack.depth - each.call.split - len(each.plan.windows), pad)
            for each, pad in zip(records, padded, strict=True)
        }
        for setup in sorted(setups):
            try:
                self._runs.append(scratch_runs(setup, model, public, attacks, blind, self._scratch_masks))
            except (BadInput, Fault) as error:
                self._not_run = f"A scratch conversation failed: {error}."

    def conclude(self) -> list[Check]:
        return [self._control(), self._masks_check(), self._shapes()]

    def _control(self) -> Check:
        if self._not_run:
            return Check(check="control", outcome="not run", detail=self._not_run)
        worst = min((each.read for each in self._runs), key=lambda read: read.recovered or 0)
        detail = (
            f"Given the dealer's seed, the same pipeline read {worst.hits} of {worst.count} prompt tokens "
            f"in two scratch conversations, and needs {MUST_BE_READ:.0%}."
        )
        passed = (worst.recovered or 0) >= MUST_BE_READ
        return Check(check="control", outcome="passed" if passed else "failed", detail=detail)

    def _shapes(self) -> Check:
        if not all(each.same_shape for each in self._runs):
            detail = "Two scratch prompts of one length gave messages of different kinds or sizes."
            return Check(check="sizes", outcome="failed", detail=detail)
        if self._not_run:
            return Check(check="sizes", outcome="not run", detail=self._not_run)
        count = sum(each.messages for each in self._runs)
        detail = f"Two scratch prompts of one length gave the same kind and size for each of {count:,} messages."
        for ending in sorted(self._endings - {each.ending for each in self._runs}):
            detail += f" They did not have the log's `{ending}` ending, whose sizes only the replay checks."
        return Check(check="sizes", outcome="passed", detail=detail)

    def _masks_check(self) -> Check:
        masks, scratch = self._masks, self._scratch_masks
        uniform, (repeats, by_luck) = masks.uniformity.p(), masks.repeats.finish()
        scratch_repeats, scratch_by_luck = scratch.repeats.finish()
        sentences = [
            f"The {masks.uniformity.size:,} bytes of the log's {masks.passes:,} passes "
            f"{'look' if uniform >= MASKS_BY_LUCK else 'are not'} uniform (p = {uniform:.2g}).",
            f"Runs of words that repeat: {repeats:,} in the log"
            + (f", and {scratch_repeats:,} in scratch runs with one seed" if self._runs else "")
            + ".",
            f"A replay tested every opening for {masks.replayed:,} of {masks.positions:,} positions.",
        ]
        if masks.replayed < masks.positions:
            full = "; --budget full replays every finished pass" if masks.to_replay <= 0 else ""
            sentences.append(f"For the rest, only the masked states were tested apart and for repeats{full}.")
        outcome: Outcome = "passed"
        if min(uniform, by_luck, scratch_by_luck) < MASKS_BY_LUCK:
            outcome = "failed"
        elif masks.unreplayable or self._not_run:
            outcome = "not run"
            sentences.append(self._not_run or f"It could not be finished, as {masks.unreplayable[0]}.")
        elif masks.passes < 2 or not masks.replayed:
            outcome = "too little data"
            sentences.append("It takes two passes, one of them finished, to see a mask repeat.")
        return Check(check="masks", outcome=outcome, detail=" ".join(sentences))
