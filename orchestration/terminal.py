"""Output for people. Results go to standard output and the rest to standard error, and text stays text."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.text import Text

from splitveil.progress import Progress

LINE_SECONDS = 10
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def harmless(text: str) -> str:
    """With control characters spelt out, so that a message cannot steer the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def styled(text: str, style: str = "") -> Text:
    return Text(harmless(text), style)


def show(text: str, style: str = "", end: str = "\n") -> None:
    out.print(styled(text, style), end=end, soft_wrap=True)


def note(text: str, style: str = "") -> None:
    err.print(styled(text, style), soft_wrap=True)


@contextmanager
def waiting(task: str) -> Iterator[None]:
    if not err.is_terminal:
        note(f"{task} ...")
    with err.status(styled(task)):
        yield


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars on a terminal; elsewhere, a line now and then."""
    if not err.is_terminal:
        yield _lines()
        return
    tasks: dict[str, TaskID] = {}
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Bars(*columns, console=err, transient=True, redirect_stdout=False, refresh_per_second=2) as bars:

        def report(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(harmless(task))
            bars.update(tasks[task], completed=done, total=total, visible=done < total)

        yield report


def _lines() -> Progress:
    last = 0.0

    def report(task: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > LINE_SECONDS:
            filled = 20 * done // max(total, 1)
            note(f"{task} [{'#' * filled:<20}] {100 * done // max(total, 1)}%")
            last = time.monotonic()

    return report
