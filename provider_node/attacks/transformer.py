"""A trained transformer inverter, which learns to correct the closed-form one from each position's neighbours."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from provider_node.evidence.case import Attack, Case
from provider_node.evidence.centring import centrings
from provider_node.evidence.public import Public
from splitveil.inverter import ROW_LENGTH
from splitveil.progress import tracked

ROWS_A_STEP = 8
NEGATIVES = 1024
SHARPNESS = 25.0


class Corrector(nn.Module):
    def __init__(self, code_width: int, width: int) -> None:
        super().__init__()
        # Attention alone cannot tell a neighbour from a distant position.
        self.neighbours = nn.Conv1d(code_width, width, 3, padding=1)
        block = nn.TransformerEncoderLayer(width, 4, 2 * width, 0.1, "gelu", batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)
        self.output = nn.Linear(width, code_width)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, projected: Tensor) -> Tensor:
        scaled = normalize(projected, dim=-1) * projected.shape[-1] ** 0.5
        return normalize(scaled + self.output(self.blocks(self.neighbours(scaled.mT).mT)), dim=-1)


def _train(public: Public, layer: int, network: Corrector) -> dict[str, Tensor]:
    states, tokens = public.states(layer)[:, 1:] - public.statistics(layer)["mean"], public.rows[:, 1:]
    inverter, steps = public.inverter(layer, "centred"), public.budget.transformer_steps
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.05)
    for step in tracked(range(steps), f"Training a transformer inverter for layer {layer}", public.progress):
        optimiser.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 5, 1 - step / steps)
        rows = torch.randint(len(tokens), (ROWS_A_STEP,))
        # A sampled softmax: the batch's own tokens, and some others.
        drawn = torch.cat([tokens[rows].flatten(), torch.randint(len(public.codes), (NEGATIVES,))])
        choices, places = drawn.unique(return_inverse=True)
        with torch.enable_grad():
            scores = SHARPNESS * network(inverter.project(states[rows])).flatten(0, 1) @ public.codes[choices].T
            cross_entropy(scores, places[:-NEGATIVES].to(scores.device)).backward()
        optimiser.step()
        optimiser.zero_grad()
    return network.state_dict()


def _reader(public: Public, layer: int) -> Callable[[Tensor], Tensor]:
    """Projects centred states onto the token codes."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = Corrector(public.codes.shape[1], public.budget.transformer_width).to(public.codes.device)
        network.load_state_dict(public.cached(f"transformer-{layer}", partial(_train, public, layer, network)))
    inverter = public.inverter(layer, "centred")
    network.eval()

    def read(states: Tensor) -> Tensor:
        return torch.cat([network(part[None])[0] for part in inverter.project(states).split(ROW_LENGTH)])

    return read


def _run(case: Case, deep: bool, centred: bool) -> list[Tensor]:
    def readings(layer: int) -> Iterable[list[Tensor]]:
        read, mean = _reader(case.public, layer), case.public.statistics(layer)["mean"]
        versions = centrings(case.states(layer)) if centred else [[states - mean for states in case.states(layer)]]
        return (list(map(read, version)) for version in versions)

    return case.best(reading for layer in (case.deeper_layers if deep else [case.enter]) for reading in readings(layer))


ATTACKS = [
    Attack("transformer", partial(_run, deep=False, centred=False), "A trained inverter for the public encoder"),
    Attack("transformer-centred", partial(_run, deep=False, centred=True), "The same, each position's mean removed"),
    Attack("transformer-deep", partial(_run, deep=True, centred=False), "The same, on the provider's deeper layers"),
    Attack("transformer-deep-centred", partial(_run, deep=True, centred=True), "Deeper, and the means removed"),
]
