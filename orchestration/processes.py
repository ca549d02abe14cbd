"""Starting and stopping a home's nodes as separate processes."""

import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from orchestration.home import Home, Node, NodeOptions, NodeRecord
from orchestration.terminal import waiting
from splitveil.errors import BadInput, Fault
from splitveil.files import touch_private
from user_node.standin.policy import Policy

STOP_SECONDS = 20

Started = dict[Node, subprocess.Popen[bytes]]


def start(home: Home, options: NodeOptions, tied: bool = False) -> Started:
    """Start whichever nodes are down. Those that are `tied` die with this process."""
    _refuse_contradictions(home, options)
    user, provider = home.user.running(), home.provider.running()
    if user and (provider or tied or not user.local):
        return {}
    if user:
        dead = home.provider.record()
        # A provider that was killed comes back with its model and terms, and a wish such as --no-record lasts too.
        terms = (dead.options.for_provider() if dead else {}) | options.for_provider()
        plugins = options.plugins or user.options.plugins
        options = NodeOptions(**terms, plugins=plugins, user=user.options.user)
        if not dead or dead.address != user.provider or terms != dead.options.for_provider():
            stop(home.user)  # It would not know the new provider's port, model or limits.
            user = None
    started: Started = {}
    try:
        if not provider and not options.user.upstream:
            started[home.provider] = _spawn(home.provider, _flags(options.for_provider()), tied)
        if not user:
            started[home.user] = _spawn(home.user, _user_flags(options), tied)
        task = "the user node" if options.user.upstream else "the nodes (a model's first start downloads it)"
        with waiting(f"Starting {task}"):
            _await(home, started, with_provider=not options.user.upstream)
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
    if user:
        _refuse_user_contradictions(user, options)
    if options.user.upstream or (user and user.options.user.upstream):
        options.check_upstream()
        return
    record = user if user and not user.local else home.provider.running() or user
    if not record:
        return
    for name, wanted in options.for_provider().items():
        found = getattr(record.options, name)
        if name == "device":
            wanted = found if wanted in ("auto", "spread") else wanted.partition(":")[0]
        if isinstance(wanted, list) and found is not None:
            wanted, found = (" and ".join(sorted(each)) or "nothing" for each in (wanted, found))
        if found not in (None, wanted) and not (name == "model" and record is user and Path(wanted).name == found):
            raise BadInput(f"the nodes are running with --{name} {found}, not {wanted}; run `splitveil down` first")
    if user and (missing := set(options.plugins) - set(user.options.plugins)):
        raise BadInput(f"the user node is running without --plugin {min(missing)}; run `splitveil down` first")


def _refuse_user_contradictions(user: NodeRecord, options: NodeOptions) -> None:
    wanted, found = options.user.model_dump(exclude_none=True), user.options.user.model_dump()
    if found["upstream"] and options.model:
        wanted["model"], found["model"] = options.model, user.options.model
    for name, value in wanted.items():
        # A policy's file may have been edited since the node read it.
        if Policy.load(value) != user.policy if name == "policy" else value != found[name]:
            flag = _flags({name: value})[0].replace("=", " ", 1)
            raise BadInput(f"the user node was not started with this {flag}; run `splitveil down` first")


def _user_flags(options: NodeOptions) -> list[str]:
    own = _flags(options.user.model_dump(exclude_none=True))
    if options.user.upstream:
        return own + _flags(options.for_provider())
    return [*own, "--patient", *_flags({"device": options.device or "auto", "plugin": options.plugins})]


def _flags(chosen: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in chosen.items():
        name = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no-{name}")
        else:
            flags += [f"--{name}={each}" for each in (value if isinstance(value, list) else [value])]
    return flags


def _spawn(node: Node, flags: list[str], tied: bool) -> subprocess.Popen[bytes]:
    # -P keeps files in the current folder from standing in for our packages.
    command = [sys.executable, "-P", "-m", "orchestration", node.folder.name, f"--home={node.folder.parent}", *flags]
    with touch_private(node.folder / "node.log").open("wb") as output:
        lifeline = subprocess.PIPE if tied else subprocess.DEVNULL
        command += ["--tied"] * tied
        return subprocess.Popen(command, stdin=lifeline, stdout=output, stderr=output, start_new_session=True)


def _await(home: Home, started: Started, with_provider: bool) -> None:
    while not (home.user.running() and (not with_provider or home.provider.running())):
        for node, process in started.items():
            if process.poll() is not None:
                lines = (node.folder / "node.log").read_text(errors="replace").splitlines()
                told = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
                cause = told[-1] if told else f"{node.name} died (status {process.returncode}); see its node.log"
                raise BadInput(cause) if process.returncode == BadInput.exit_status else Fault(cause)
        if with_provider and home.provider not in started and not home.provider.running():
            raise Fault("the provider stopped while the user node was starting")
        time.sleep(0.05)


def _end(started: Started) -> None:
    for node, process in reversed(started.items()):
        if not stop(node):
            process.kill()
        process.wait()
        if process.stdin:
            process.stdin.close()
