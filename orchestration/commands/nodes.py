"""Commands that start, stop and describe nodes."""

from contextlib import closing
from typing import Annotated

from typer import Option

from orchestration import foreground, processes
from orchestration.commands.options import (
    DEFAULT_HOME,
    CacheMib,
    Device,
    Dtype,
    HomePath,
    Limits,
    ModelName,
    Plugins,
    Port,
    Split,
    Tail,
    Tied,
    Withhold,
    located,
    node_options,
)
from orchestration.home import Home, NodeOptions
from orchestration.run_user import run_user
from orchestration.session import Session
from orchestration.terminal import show


def up(
    home: HomePath = DEFAULT_HOME,
    model: ModelName = None,
    split: Split = None,
    tail: Tail = None,
    device: Device = None,
    dtype: Dtype = None,
    port: Port = None,
    cache_mib: CacheMib = None,
    withhold: Withhold = None,
    limit: Limits = None,
    plugins: Plugins = None,
) -> None:
    """Start both nodes, as separate processes."""
    options = node_options(model, split, device, dtype, port, plugins, tail)
    processes.start(
        Home(home), options.model_copy(update={"cache_mib": cache_mib, "withhold": withhold, "limit": limit})
    )
    status(home)


def down(home: HomePath = DEFAULT_HOME) -> None:
    """Stop both nodes."""
    for node in (Home(home).user, Home(home).provider):
        show(f"{node.folder.name}: {'stopped' if processes.stop(node) else 'was not running'}")


def status(home: HomePath = DEFAULT_HOME) -> None:
    """Say what is running, and what share of the weights was given away."""
    user, provider = Home(home).user.running(), Home(home).provider.running()
    if provider or not user or user.local:
        show(f"provider: up on {provider.address}, pid {provider.pid}" if provider else "provider: down")
    show(f"user: up on {user.address}, pid {user.pid}" if user else "user: down")
    if not user:
        return
    with closing(Session(Home(home))) as session:
        state = session.status()
    offer = state.provider
    if not user.local or not state.provider_serving:
        show(f"its provider, at {user.provider}: {'serving' if state.provider_serving else 'not answering'}")
    show(f"model: {offer.name} ({offer.dtype}, {offer.model[:12]}), cut after layer {offer.split} of {offer.depth}")
    head = ", and with them the head, which is tied to the embeddings" * offer.head_shared
    show(f"given away: {offer.shared_parameters / max(offer.parameters, 1):.1%} of the weights{head}")
    for key in state.keys:
        show(key)


def user(
    home: HomePath = DEFAULT_HOME,
    provider: Annotated[str | None, Option(help="HOST:PORT.", show_default="this home's provider")] = None,
    device: Device = None,
    port: Annotated[int, Option(min=0, max=65535, help="Its own port, on loopback.", show_default="any free")] = 0,
    plugins: Plugins = None,
    patient: Annotated[bool, Option(hidden=True)] = False,
    tied: Tied = False,
) -> None:
    """Run the user node in the foreground."""
    if tied:
        foreground.stop_with_parent()
    run_user(Home(home), provider, NodeOptions(device=device, plugins=located(plugins)), port, patient)
    foreground.leave()
