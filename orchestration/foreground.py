"""What a node in the foreground needs, whichever it is."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from splitveil.stack import Stack

DEFAULT_SPLIT = 4


def default_split(stack: "Stack") -> int:
    """A model that was trained for a scheme is cut where it was then."""
    from splitveil.share import TRAINED_FOR

    if trained_for := getattr(stack.model.config, TRAINED_FOR, ""):
        return int(trained_for.split()[1])
    return max(1, min(DEFAULT_SPLIT, stack.depth // 2))


def leave() -> None:
    """With its files closed, a node need not spend seconds taking the model apart."""
    os._exit(0)


def stop_with_parent() -> None:
    """The parent holds our standard input open, and the system closes it however the parent dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def wait() -> None:
    with suppress(KeyboardInterrupt):
        while True:
            # A signal may land on any thread, and Python only acts on it when the main one wakes.
            time.sleep(0.2)
