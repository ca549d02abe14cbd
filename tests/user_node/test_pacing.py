"""Checkpoints in long work."""

import threading

import pytest

from user_node import pacing
from user_node.pacing import checkpoint, job, paced


def test_progress_is_reported_to_its_end_and_may_cancel(monkeypatch):
    monkeypatch.setattr(pacing, "_BETWEEN_REPORTS", -1)
    reports = []
    with job(lambda *report: reports.append(report)):
        assert list(paced("ab", "Reading")) == ["a", "b"]
    checkpoint("Outside a job")
    assert reports == [("Reading", 0, 2), ("Reading", 1, 2), ("Reading", 2, 2)]
    with pytest.raises(ZeroDivisionError), job(lambda *report: 1 / 0):
        checkpoint()


def test_a_long_job_waits_at_a_checkpoint_until_a_short_one_ends(monkeypatch):
    clock, begun, may_check = [0], threading.Event(), threading.Event()
    monkeypatch.setattr(pacing, "_HEAD_START", 100)
    monkeypatch.setattr(pacing, "monotonic", lambda: clock[0])

    def long():
        with job():
            begun.set()
            may_check.wait()
            checkpoint()

    (thread := threading.Thread(target=long)).start()
    begun.wait()
    clock[0] += 101
    with job():
        may_check.set()
        checkpoint()
        thread.join(0.2)
        assert thread.is_alive()
    thread.join(30)
    assert not thread.is_alive()
