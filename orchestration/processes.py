"""Starting and stopping a home's nodes as separate processes."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from orchestration.home import Home, Node, NodeOptions
from orchestration.terminal import waiting
from splitveil.errors import BadInput, Fault
from splitveil.files import touch_private

STOP_SECONDS = 20

Started = dict[Node, subprocess.Popen[bytes]]


def start(home: Home, options: NodeOptions, tied: bool = False) -> Started:
    """Start whichever nodes are down. Those that are `tied` die with this process."""
    _refuse_contradictions(home, options)
    user, provider = home.user.running(), home.provider.running()
    if user and (provider or tied or not user.local):
        return {}
    if user:
        stop(home.user)  # The new provider has a port, and perhaps a model, that it does not know.
    started: Started = {}
    try:
        if not provider:
            chosen = options.model_dump(exclude={"plugins"}, exclude_none=True)
            listed = {name: value if isinstance(value, list) else [value] for name, value in chosen.items()}
            flags = [f"--{name.replace('_', '-')}={value}" for name, values in listed.items() for value in values]
            started[home.provider] = _spawn(home.provider, flags, tied)
        flags = [f"--device={options.device or 'auto'}", *(f"--plugin={plugin}" for plugin in options.plugins)]
        started[home.user] = _spawn(home.user, ["--patient", *flags], tied)
        with waiting("Starting the nodes (a model's first start downloads it)"):
            _await(home, started)
    except BaseException:
        _end(started)
        raise
    return started


@contextmanager
def running(home: Home, options: NodeOptions) -> Iterator[None]:
    started = start(home, options, tied=True)
    try:
        yield
    finally:
        _end(started)


def stop(node: Node) -> bool:
    """Whether it was running."""
    if not (record := node.running()):
        return False
    with suppress(psutil.NoSuchProcess):
        process, deadline = psutil.Process(record.pid), time.monotonic() + STOP_SECONDS
        process.terminate()
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                process.kill()
            time.sleep(0.02)
    return True


def _refuse_contradictions(home: Home, options: NodeOptions) -> None:
    user = home.user.running()
    record = user if user and not user.local else home.provider.running() or user
    if not record:
        return
    for name, wanted in options.model_dump(exclude={"plugins"}, exclude_none=True).items():
        found = getattr(record.options, name)
        if name == "device":
            wanted = found if wanted in ("auto", "spread") else wanted.partition(":")[0]
        if found not in (None, wanted) and not (name == "model" and record is user and Path(wanted).name == found):
            raise BadInput(f"the nodes are running with --{name} {found}, not {wanted}; run `splitveil down` first")
    if user and (missing := set(options.plugins) - set(user.options.plugins)):
        raise BadInput(f"the user node is running without --plugin {min(missing)}; run `splitveil down` first")


def _spawn(node: Node, flags: list[str], tied: bool) -> subprocess.Popen[bytes]:
    # -P keeps files in the current folder from standing in for our packages.
    command = [sys.executable, "-P", "-m", "orchestration", node.folder.name, f"--home={node.folder.parent}", *flags]
    with touch_private(node.folder / "node.log").open("wb") as output:
        lifeline = subprocess.PIPE if tied else subprocess.DEVNULL
        command += ["--tied"] * tied
        return subprocess.Popen(command, stdin=lifeline, stdout=output, stderr=output, start_new_session=True)


def _await(home: Home, started: Started) -> None:
    while not (home.provider.running() and home.user.running()):
        for node, process in started.items():
            if process.poll() is not None:
                lines = (node.folder / "node.log").read_text(errors="replace").splitlines()
                told = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
                cause = told[-1] if told else f"{node.name} died (status {process.returncode}); see its node.log"
                raise BadInput(cause) if process.returncode == BadInput.exit_status else Fault(cause)
        if home.provider not in started and not home.provider.running():
            raise Fault("the provider stopped while the user node was starting")
        time.sleep(0.05)


def _end(started: Started) -> None:
    for node, process in reversed(started.items()):
        if not stop(node):
            process.kill()
        process.wait()
        if process.stdin:
            process.stdin.close()
