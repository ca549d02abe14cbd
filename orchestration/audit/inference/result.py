"""This is the part of audit.json that says what a provider could infer from a scheme's stand-ins."""

from typing import Literal

from pydantic import BaseModel

from orchestration.audit.findings import Worded

Outcome = Literal["beats chance", "not beaten", "inconclusive", "not run"]
"""An attack that did not beat chance is inconclusive if it failed its control, or had too little to go on."""


class Rate(BaseModel):
    rate: float
    low: float  # `low` and `high` bound the exact 95% interval.
    high: float
    chance: float  # This is what an attack that learnt nothing from the text would score.
    hits: int
    count: int


class InferenceAttack(BaseModel):
    attack: Literal["context", "fake-spans", "request-linking"]
    question: str  # This says in plain words what the attack asks.
    finding: Outcome
    in_words: Worded  # This gives the figures, or the reason why there are none.
    score: Rate | None = None  # It is None if the attack did not run.
    control: Rate | None = None  # This is its score on text that was made to give the answer away.
    control_passed: bool | None = None


class InferredValue(BaseModel):
    """This is one hidden value in one conversation. The first four fields hold the user's text, or hint at it."""

    conversation: str
    value: str
    stand_in: str
    guesses: list[str] = []  # The likeliest is first. There are none if the value was not tried.
    guessed: bool
    seen_as_fake: bool


class Inference(BaseModel):
    model: str  # This model made the guesses. It is empty if none did.
    attacks: list[InferenceAttack]
    each_value: list[InferredValue]
