"""Before a sealed conversation, the provider prepares its weights and states its terms. They are not trusted."""

from typing import NamedTuple

from splitveil.errors import BadInput
from splitveil.progress import Progress, silent
from splitveil.sealed.plan import Ending, Plan
from splitveil.sealed.wire import DealerAccess
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.transport import calling
from user_node.remote.client_model import ClientModel
from user_node.remote.connection import Connection


class Terms(NamedTuple):
    dealer: DealerAccess
    plan: Plan
    upload: bytes
    seed: bytes  # of the user's part of the weights
    positions: int  # the most that a conversation may have


def prepare(remote: Connection, client_model: ClientModel, progress: Progress = silent) -> Terms:
    """The first call to a provider takes a while. Later ones only check that the dealer still has its part."""
    from splitveil.sealed.weights import check_family  # Numba takes time and memory to load.

    check_family(client_model.stack.model.config, remote.model_info.name)
    if not remote.find_dealer:
        raise BadInput("sealed needs a dealer: start the user node with --dealer HOST:PORT, as docs/hosts.md describes")
    dealer = remote.find_dealer()
    dealer.check_apart_from(remote.identity)
    terms, tasks = wire.SealedTerms(), dict[str, int]()
    call = remote.stub.Prepare(wire.PrepareRequest(route=remote.route(remote.model_info.split)))
    try:
        with calling(remote.name):
            for reply in call:
                terms = reply.terms
                for task in [task for task in tasks if task != reply.task]:
                    progress(task, tasks[task], tasks.pop(task))
                if reply.task and len(reply.task) < 80 and reply.task.isprintable():
                    tasks[reply.task] = reply.total
                    progress(reply.task, reply.done, reply.total)
    finally:
        call.cancel()
    with remote.distrusted():
        _check_plan(plan := Plan.parse(terms.plan), client_model)
    return Terms(dealer, plan, terms.upload, terms.seed, min(terms.positions, plan.context, remote.model_info.context))


def _check_plan(plan: Plan, client_model: ClientModel) -> None:
    """The plan decides how much memory and work this node spends, so it must be that of the shared config."""
    info, config = client_model.model_info, client_model.stack.model.config
    layers = info.depth - info.split - (info.tail if plan.ending is Ending.STATES else 0)
    head_width = getattr(config, "head_dim", None) or info.width // config.num_attention_heads
    heads = config.num_attention_heads, config.num_key_value_heads, head_width
    if (
        (plan.width, plan.vocabulary, len(plan.windows)) != (info.width, info.vocabulary, layers)
        or (plan.inner, plan.heads, plan.groups, plan.head_width) != (config.intermediate_size, *heads)
        or (plan.ending is Ending.STATES and not info.tail)
        or (plan.ending is Ending.NORMED and (info.tail or not info.head_shared))
    ):
        raise BadInput("its sealed plan is not that of the model described")
