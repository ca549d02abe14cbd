"""A provider, a dealer and a client in this process, over real TLS, with terms of a test's choosing."""

from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import SimpleNamespace

from cryptography import x509
from nodes import provider

from dealer_node.config import Role
from orchestration.scratch_dealer import ScratchDealer
from provider_node.log.methods import CallKind
from provider_node.log.sealed import SealedRecord
from provider_node.service.config import ProviderConfig
from splitveil.wire.clients import Clients
from user_node.client import Client

SPLIT = 3  # One sealed layer of a tiny model keeps a pass short.


@contextmanager
def trio(home, model, split=SPLIT, dealer_limits=None, **terms):
    with ExitStack() as stack:
        dealer = stack.enter_context(closing(ScratchDealer(home / "dealer", dealer_limits)))
        config = ProviderConfig(split, find_dealer=partial(dealer.access, Role.PROVIDER), **terms)
        served = stack.enter_context(provider(home, model, config))

        def client(name, granted=True, **options):
            served.enrol(name)
            if granted and name != "user":
                Clients(served.tls).remember(
                    x509.load_pem_x509_certificate((home / name / "tls/client.pem").read_bytes())
                )
                Clients(served.tls).grant(name)
            find_dealer = partial(dealer.access, Role.USER, name)
            return stack.enter_context(Client(home / name, served.address, "cpu", find_dealer=find_dealer, **options))

        yield SimpleNamespace(client=client("user"), other=client, dealer=dealer, log=served.log, provider=served)


def records(log):
    return [record for call in log.calls(CallKind.SEALED) if (record := SealedRecord.read(log, call))]


def steps(record):
    return [each.step for each in record.passes(first_only=True)]


def replies(client, *turns, **choices):
    with client.conversation(**{"scheme": "sealed", "max_new_tokens": 5} | choices) as conversation:
        return [conversation.say(turn).reply for turn in turns]
