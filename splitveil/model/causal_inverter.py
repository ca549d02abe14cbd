"""The secrecy paper's inverter is a causal transformer, trained from scratch to name the token at each position."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM

BATCH_SIZE, MOST_LAYERS, WARM_UP_STEPS = 16, 8, 50
RATE_TIMES_WIDTH = 0.2  # The author's keys and inverters, of width 512, are trained at 2e-4 to 4e-4.


def has_bfloat16(device: torch.device) -> bool:
    """A CPU without these instructions would only lose by it."""
    return device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


class CausalInverter(nn.Module):
    """As in the paper, it has the width and the depth of the layers that it inverts."""

    scale: Tensor

    def __init__(self, sample: Tensor, vocabulary: int, layers: int) -> None:
        super().__init__()
        width = sample.shape[-1]
        sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 4}
        sizes |= {"vocab_size": vocabulary, "num_hidden_layers": min(max(layers, 1), MOST_LAYERS)}
        attention = "sdpa" if sample.is_cuda else "eager"  # A CPU's fused kernel has a slow gradient in bfloat16.
        config = AutoConfig.for_model("llama", **sizes)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.model = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        # Fresh layers add too little to large states to change them.
        self.register_buffer("scale", sample.float().square().mean(-1).median().sqrt())
        self.to(sample.device).requires_grad_(False)

    def forward(self, states: Tensor) -> Tensor:
        with mixed_precision(self.scale.device):
            logits: Tensor = self.model(inputs_embeds=states.to(self.scale) / self.scale, use_cache=False).logits
        return logits.float()

    def loss(self, states: Tensor, tokens: Tensor) -> Tensor:
        """A position whose token is -1 is not scored."""
        return cross_entropy(self(states).flatten(0, 1), tokens.flatten().to(self.scale.device), ignore_index=-1)

    def read(self, states: Tensor) -> Tensor:
        return torch.cat([self(part).argmax(-1) for part in states.split(BATCH_SIZE)]).cpu()

    def fit(self, batch: Callable[[], tuple[Tensor, Tensor]], steps: int) -> Iterator[int]:
        """Trains on calls of `batch`, which returns states and their tokens. It yields the count after each step."""
        optimiser = torch.optim.AdamW(self.requires_grad_().parameters(), betas=(0.9, 0.98), fused=True)
        peak = RATE_TIMES_WIDTH / self.model.config.hidden_size
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = peak * min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))
            with torch.enable_grad():
                self.loss(*batch()).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            yield step + 1
        self.requires_grad_(False)
