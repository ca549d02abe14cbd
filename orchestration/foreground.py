"""One node in this process, until it is told to stop."""

import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestration.home import DEFAULT_MODEL, Home, NodeOptions
from orchestration.terminal import note, progress_bars
from splitveil.certificates import LOOPBACK, Authority, request_certificate
from splitveil.errors import BadInput
from splitveil.transport import address_of, listen

DEFAULT_SPLIT = 4


def default_split(depth: int) -> int:
    return max(1, min(DEFAULT_SPLIT, depth // 2))


def run_provider(home: Home, options: NodeOptions, host: str, names: Sequence[str]) -> None:
    with home.provider.claimed():
        authority = Authority(home.provider.folder / "tls")
        everywhere = host in ("0.0.0.0", "::")
        hosts = [*LOOPBACK, *names, *([] if everywhere else [host])]
        # The port comes first: loading a model takes long, and its libraries do too.
        server, port = listen(host, options.port or 0, authority.server(hosts))

        from provider_node.model import Model
        from provider_node.server import serving
        from splitveil.engine import Engine

        engine = Engine(options.cache_mib << 20) if options.cache_mib else Engine()
        source, dtype = options.model or DEFAULT_MODEL, options.dtype or "float32"
        model = engine.call(lambda: Model.load(source, options.device or "auto", dtype))
        split = default_split(model.stack.depth) if options.split is None else options.split
        with serving(server, model, split, home.provider.folder, engine):
            address = address_of("localhost" if everywhere else host, port)
            chosen = NodeOptions(model=source, split=split, device=model.stack.device.type, dtype=dtype, port=port)
            chosen.cache_mib = options.cache_mib
            home.provider.announce(address, chosen)
            note(f"The provider serves {source}, cut at layer {split}, on {address_of(host, port)}.")
            _wait()


def run_user(home: Home, provider: str | None, options: NodeOptions, port: int, patient: bool) -> None:
    """With no `provider`, this home's is used; a `patient` node waits for it to come up."""
    folder = home.user.folder
    with home.user.claimed():
        if provider and not (folder / "tls" / "client.pem").exists() and not home.provider.running():
            raise BadInput(
                f"this home has no certificate yet: have the provider run `splitveil issue` on "
                f"{request_certificate(folder / 'tls')}, and save the result as {folder / 'tls' / 'client.pem'}"
            )
        # An authority of its own, so that the provider's cannot open this door.
        authority = Authority(folder / "service")
        authority.enrol(folder / "service", "owner")
        server, port = listen("127.0.0.1", port, authority.server())

        from splitveil.v1.user_pb2_grpc import add_UserServicer_to_server
        from user_node.client import Client
        from user_node.service import UserService

        address = _enrol_at_home(home, provider, patient)
        with progress_bars() as progress:
            client = Client(folder, address, options.device or "auto", options.plugins, progress=progress)
        service = UserService(client)
        add_UserServicer_to_server(service, server)
        server.start()
        try:
            offer = client.shared.offer
            chosen = NodeOptions(model=offer.name, split=offer.split, dtype=offer.dtype, plugins=options.plugins)
            chosen.device = client.shared.device.type
            home.user.announce(address_of("127.0.0.1", port), chosen, address, local=provider is None)
            note(f"The user node is on port {port}, and uses the provider at {address}.")
            _wait()
        finally:
            server.stop(0).wait()
            service.finish()
            client.close()


def leave() -> None:
    """With its files closed, a node need not spend seconds taking the model apart."""
    os._exit(0)


def stop_with_parent() -> None:
    """The parent holds our standard input open, and the system closes it however the parent dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _enrol_at_home(home: Home, provider: str | None, patient: bool) -> str:
    tls: Path = home.user.folder / "tls"
    if provider and (tls / "client.pem").exists():
        return provider
    while not (record := home.provider.running()):
        if not patient:
            raise BadInput("this home's provider is down: start it, or name another with --provider HOST:PORT")
        time.sleep(0.05)
    Authority(home.provider.folder / "tls").enrol(tls, "user")
    return provider or record.address


def _wait() -> None:
    with suppress(KeyboardInterrupt):
        while True:
            # A signal may land on any thread, and Python only acts on it when the main one wakes.
            time.sleep(0.2)
