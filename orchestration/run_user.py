"""The user node in this process, until it is told to stop."""

import time
from pathlib import Path

from orchestration.foreground import wait
from orchestration.home import Home, NodeOptions
from orchestration.terminal import note, progress_bars
from splitveil.certificates import Authority, request_certificate
from splitveil.errors import BadInput
from splitveil.transport import address_of, listen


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
            chosen.device, chosen.tail = client.shared.device.type, offer.tail
            home.user.announce(address_of("127.0.0.1", port), chosen, address, local=provider is None)
            note(f"The user node is on port {port}, and uses the provider at {address}.")
            wait()
        finally:
            server.stop(0).wait()
            service.finish()
            client.close()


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
