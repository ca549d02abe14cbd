"""The provider in this process, until it is told to stop."""

from collections.abc import Sequence

from orchestration.foreground import default_split, wait
from orchestration.home import DEFAULT_MODEL, Home, NodeOptions
from orchestration.terminal import note
from splitveil.certificates import LOOPBACK, Authority
from splitveil.transport import address_of, listen


def run_provider(home: Home, options: NodeOptions, host: str, names: Sequence[str]) -> None:
    with home.provider.claimed():
        authority = Authority(home.provider.folder / "tls")
        everywhere = host in ("0.0.0.0", "::")
        hosts = [*LOOPBACK, *names, *([] if everywhere else [host])]
        # The port comes first: loading a model takes long, and its libraries do too.
        server, port = listen(host, options.port or 0, authority.server(hosts))

        from provider_node.model import Model
        from provider_node.server import serving
        from provider_node.terms import Terms
        from splitveil.engine import Engine

        engine = Engine(options.cache_mib << 20) if options.cache_mib else Engine()
        source, dtype = options.model or DEFAULT_MODEL, options.dtype or "float32"
        model = engine.call(lambda: Model.load(source, options.device or "auto", dtype))
        split = default_split(model.stack) if options.split is None else options.split
        terms = Terms(split, options.tail or 0, tuple(options.withhold or ()))
        with serving(server, model, terms, home.provider.folder, engine):
            address = address_of("localhost" if everywhere else host, port)
            chosen = NodeOptions(model=source, split=split, device=model.stack.device.type, dtype=dtype, port=port)
            chosen.cache_mib, chosen.tail = options.cache_mib, terms.tail
            home.provider.announce(address, chosen)
            note(f"The provider serves {source}, cut at layer {split}, on {address_of(host, port)}.")
            wait()
