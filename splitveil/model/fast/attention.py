"""Attention in which each conversation sees its own slots and no others."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from splitveil.model.fast.executor import Segment

Attend = Callable[[Tensor, Tensor], Tensor]
"""Queries [n, heads, head width] and a layer's cache, to [n, heads * head width]."""


def by_slices(segments: Sequence[Segment], device: torch.device) -> Attend:
    """Attends for any mix of prefills and decode steps. Nothing is copied out of the cache."""
    masks = [
        torch.ones(fresh, cached + fresh, dtype=torch.bool, device=device).tril(cached)
        if cached and fresh > 1
        else None
        for _, cached, fresh in segments
    ]

    def attend(queries: Tensor, cache: Tensor) -> Tensor:
        (all_keys, all_values), outputs, row = cache[None].chunk(2, 1), [], 0
        grouped = queries.unflatten(1, (all_keys.shape[1], -1))
        for (slot, cached, fresh), mask in zip(segments, masks, strict=True):
            keys, values = all_keys.narrow(2, slot, cached + fresh), all_values.narrow(2, slot, cached + fresh)
            if fresh == 1:
                # The heads that share keys pass for positions, which spares repeating the keys.
                output = scaled_dot_product_attention(grouped[row : row + 1], keys, values)
            else:
                own = queries[None, row : row + fresh].transpose(1, 2)
                output = scaled_dot_product_attention(own, keys, values, mask, is_causal=not cached, enable_gqa=True)
                output = output.transpose(1, 2)
            outputs.append(output.reshape(fresh, -1))
            row += fresh
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    return attend


def by_gathering(starts: Tensor, positions: Tensor, length: int) -> Attend:
    """Attends for decode steps, in shapes that depend only on the rows and `length`, as a CUDA graph needs."""
    offsets = torch.arange(length, device=starts.device)
    # Padding points at the row's own last slot, so even a masked read stays out of other conversations.
    slots = starts[:, None] + torch.minimum(offsets, positions[:, None])
    mask = (offsets <= positions[:, None])[:, None, None]

    def attend(queries: Tensor, cache: Tensor) -> Tensor:
        keys, values = cache[:, slots].transpose(0, 1).chunk(2, 1)
        return scaled_dot_product_attention(queries.unflatten(1, (keys.shape[1], -1)), keys, values, mask).flatten(1)

    return attend
