"""The provider's own commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestration import foreground
from orchestration.commands.options import (
    DEFAULT_HOME,
    CacheMib,
    Device,
    Dtype,
    HomePath,
    Limits,
    ModelName,
    Port,
    Split,
    Tail,
    Tied,
    Withhold,
    node_options,
)
from orchestration.home import Home
from orchestration.run_provider import run_provider
from splitveil.certificates import Authority
from splitveil.files import read_text


def provider(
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
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    name: Annotated[list[str] | None, Option(help="A host name or address by which users reach it.")] = None,
    tied: Tied = False,
) -> None:
    """Run the provider in the foreground."""
    if tied:
        foreground.stop_with_parent()
    options = node_options(model, split, device, dtype, port, None, tail).model_copy(
        update={"cache_mib": cache_mib, "withhold": withhold, "limit": limit}
    )
    run_provider(Home(home), options, host, name or [])
    foreground.leave()


def issue(
    request: Annotated[Path, Argument(help="The client.csr that a user on another host sent.")],
    name: Annotated[str, Option(help="What the log will call this client.")],
    home: HomePath = DEFAULT_HOME,
) -> None:
    """As the provider, print a certificate for a user on another host."""
    authority = Authority(Home(home).provider.folder / "tls")
    print(authority.issue(read_text(request).encode(), name).decode(), end="")
