"""No figure stands without its interval, and a gap within it is no difference."""

import pytest

from orchestration.audit.intervals import Share
from orchestration.audit.result import Quality
from orchestration.audit.scoring.speed import summarise_speed
from orchestration.audit.wording import quality_figure, speed_figure

FEWER = {"share_of_plain": 0.87, "share_low": 0.82, "share_high": 0.92}


@pytest.mark.parametrize(
    ("gap", "error", "more", "words"),
    [
        (0.03, 0.107, {}, "no measurable difference; loss +0.03 nats (-0.08 to +0.14)"),
        (-0.03, 0.107, {}, "no measurable difference; loss -0.03 nats (-0.14 to +0.08)"),
        (1e-7, 1e-8, {}, "no measurable difference"),
        (0.004, 0.001, {}, "slightly worse; loss +0.004 nats (+0.003 to +0.005)"),
        (2, 0.5, {}, "much worse; loss +2.00 nats (+1.50 to +2.50)"),
        (-0.3, 0.1, {}, "better; loss -0.30 nats (-0.40 to -0.20)"),
        (0.03, None, {}, "too little text to tell"),
        (0, 0, FEWER, "fewer right answers; 87% (82% to 92%) as many right answers"),
        (None, None, {"not_measured": "its key is gone"}, "not measured; its key is gone"),
    ],
)
def test_quality_in_words(gap, error, more, words):
    assert str(quality_figure(Quality(loss_gap=gap, loss_gap_error=error, **more))) == words


def test_rounding_hides_no_leak_and_narrows_no_interval():
    assert str(Share.exact(1, 1000)) == "<1% (0–1%)" and str(Share(0.996, 0.989, 0.9991)) == ">99% (98–100%)"


def test_speed_differs_only_beyond_its_interval_and_one_reply_gives_no_rate():
    def timed(*seconds):
        return summarise_speed([(20, each) for each in seconds])

    plain = timed(1, 1.2, 0.8, 1)
    assert speed_figure(timed(1.3, 0.9, 1.1, 1.1), plain).headline == "no measurable difference"
    assert speed_figure(timed(3, 3.2, 2.8, 3), plain).headline == "3.0× slower (2.3–3.9)"
    assert speed_figure(timed(40), plain)[:2] == (
        "20 tokens in 40 seconds",
        ("in its one reply", "plain would take 0.77–1.3 seconds"),
    )
