"""This module puts figures into words, each with its interval."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from orchestration.audit.result import METRICS, Interval, Quality, Recovery, SchemeResult, Speed
from orchestration.audit.scoring.statistics import exact_bounds

NO_DIFFERENCE = "no measurable difference"
SLIGHT, LARGE = 0.1, 0.5  # nats


class Share(NamedTuple):
    """This is a fraction with its 95% interval."""

    value: float
    low: float
    high: float
    blind: float | None = None

    @classmethod
    def exact(cls, hits: int, count: int) -> "Share":
        return cls(hits / count, *exact_bounds(hits, count))

    @classmethod
    def around(cls, value: float, error: float) -> "Share":
        return cls(value, max(value - error, 0), min(value + error, 1))

    @property
    def interval(self) -> str:
        """It is rounded outward."""
        return f"{math.floor(round(100 * self.low, 6))}–{math.ceil(round(100 * self.high, 6))}%"

    def __str__(self) -> str:
        return f"{percent(self.value)} ({self.interval})"


def is_ours(settings: Mapping[str, object]) -> bool:
    """Whether a paper's scheme was trained by our objective, so that its figures say nothing of the paper."""
    return settings.get("objective") == "quick"


class Finding(NamedTuple):
    """This is a few words that answer a question, and the figures behind them."""

    headline: str
    details: tuple[str, ...] = ()
    share: Share | None = None

    def __str__(self) -> str:
        return "; ".join((self.headline, *self.details))


def percent(fraction: float) -> str:
    """A little is never rounded to nothing, nor nearly all to all."""
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def _share(value: float, interval: Interval | None, blind: float | None) -> Share:
    """A figure that was stored without an interval could be anything."""
    low, high = interval or (0, 1)
    return Share(value, low, high, blind)


def by_best_attack(recovery: Recovery) -> Share:
    return Share(
        recovery.recovered or 0, recovery.low or 0, 1 if recovery.high is None else recovery.high, recovery.blind
    )


def by_any_attack(row: SchemeResult, metric: str) -> Share:
    recovery = row[metric]
    return _share(recovery.by_any_attack / recovery.count, row.any_attack_intervals.get(metric), recovery.blind)


def count_by_any_attack(row: SchemeResult, metric: str, *nouns: str) -> str:
    count = f"{row[metric].by_any_attack:,} of {row[metric].count:,}"
    return " ".join((count, *nouns, f"({by_any_attack(row, metric).interval})"))


def by_attack(row: SchemeResult, attack: str, metric: str) -> Share | None:
    if (value := row.attacks[attack].get(metric)) is None:
        return None
    if attack == row[metric].attack:
        return by_best_attack(row[metric])  # Its interval allows for its having been picked as the best.
    return _share(value, row.intervals.get(attack, {}).get(metric), row[metric].blind)


def attacks_by_strength(row: SchemeResult) -> list[str]:
    def strength(attack: str) -> tuple[float, ...]:
        return attack == row.prompt_tokens.attack, *(row.attacks[attack].get(metric) or 0 for metric in METRICS)

    return sorted(row.attacks, key=strength, reverse=True)


def quality_in_words(quality: Quality) -> str:
    return str(quality_finding(quality))


def quality_finding(quality: Quality) -> Finding:
    """A gap that lies within its interval is no difference, and one without an interval is not shown."""
    headline, details = "", list[str]()
    if quality.loss_gap is not None and quality.loss_gap_error is not None:
        gap, error = quality.loss_gap, quality.loss_gap_error
        digits = 2 if error >= 0.01 else 3
        gap, low, high = (round(each, digits) + 0.0 for each in (gap, gap - error, gap + error))
        headline = "better" if high < 0 else NO_DIFFERENCE if low <= 0 else _how_much_worse(low, high)
        if low or high:
            details.append(f"loss {gap:+.{digits}f} nats ({low:+.{digits}f} to {high:+.{digits}f})")
    if quality.share_of_plain is not None and quality.share_low is not None and quality.share_high is not None:
        answers = f"{quality.share_of_plain:.0%} ({quality.share_low:.0%} to {quality.share_high:.0%})"
        details.append(f"{answers} as many right answers")
        if quality.share_high < 1 and headline in ("", "better", NO_DIFFERENCE):
            headline = "fewer right answers"
        headline = headline or ("more right answers" if quality.share_low > 1 else NO_DIFFERENCE)
    if headline:
        return Finding(headline, tuple(details))
    if quality.loss_gap is not None or quality.answers_found is not None:
        return Finding("too little text to tell")
    return Finding("not measured", tuple(filter(None, [quality.not_measured.removeprefix("not measured, as ")])))


def _how_much_worse(low: float, high: float) -> str:
    return "slightly worse" if high < SLIGHT else "much worse" if low > LARGE else "worse"


def speed_finding(speed: Speed | None, plain: Speed | None = None) -> Finding:
    """`plain` is the speed to compare it with, if the audit has one."""
    if speed is None:
        return Finding("not measured")
    if speed.interval is None:
        took = f"{counted(speed.tokens, 'token')} in {_rounded(speed.seconds)} seconds"
        if plain is None or plain.interval is None:
            return Finding(took, ("in its one reply",))
        slowest, fastest = (_rounded(speed.tokens / rate) for rate in plain.interval)
        return Finding(took, ("in its one reply", f"plain would take {fastest}–{slowest} seconds"))
    rate = f"{_rounded(speed.rate)} tokens/s ({'–'.join(map(_rounded, speed.interval))})"
    if plain is None or plain.interval is None:
        return Finding(rate)
    # Each interval is symmetric in the logarithm, so their reaches add in quadrature.
    factor = math.exp(math.hypot(math.log(speed.interval[1] / speed.rate), math.log(plain.interval[1] / plain.rate)))
    ratio, word = max((plain.rate / speed.rate, "slower"), (speed.rate / plain.rate, "faster"))
    if ratio <= factor:
        return Finding(NO_DIFFERENCE, (rate,))
    return Finding(f"{_rounded(ratio)}× {word} ({_rounded(ratio / factor)}–{_rounded(ratio * factor)})", (rate,))


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.1f}" if number >= 1 else f"{number:.2g}"
