"""The part of a model that a user needs to reach a layer, and a stack rebuilt from just that part."""

import json
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

from splitveil.errors import Fault
from splitveil.stack import Stack


def shared_tensors(stack: Stack, split: int) -> dict[str, Tensor]:
    """The first `split` layers, and whatever the model calls on its way to layer 0."""
    called: set[nn.Module] = set()
    hooks = [module.register_forward_pre_hook(lambda module, _: called.add(module)) for module in stack.model.modules()]
    stack.encode(torch.zeros(1, 1, dtype=torch.long), 0)
    for hook in hooks:
        hook.remove()
    wanted = (called - set(stack.layers.modules())) | set(stack.layers[:split].modules())
    return {
        name: tensor
        for prefix, module in stack.model.named_modules()
        if module in wanted
        for name, tensor in chain(
            module.named_parameters(prefix, recurse=False), module.named_buffers(prefix, recurse=False)
        )
    }


def config_from_json(text: bytes) -> Any:
    """A config without the keys by which transformers would fetch and run code."""

    def harmless(entries: dict[str, Any]) -> dict[str, Any]:
        risky = ("auto_map", "quantization_config", "custom_pipelines")
        return {key: value for key, value in entries.items() if key not in risky and "_implementation" not in key}

    return AutoConfig.for_model(**json.loads(text, object_hook=harmless))


def assemble(config: Any, tensors: Mapping[str, Tensor], cacheable: bool = True) -> Stack:
    """A stack that holds the given tensors, uncopied. The rest of the model takes no memory."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    for name, tensor in tensors.items():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        empty = getattr(module, attribute)
        if not isinstance(empty, Tensor) or empty.shape != tensor.shape:
            raise Fault("the shared weights do not fit the shared config")
        setattr(module, attribute, nn.Parameter(tensor.detach()) if isinstance(empty, nn.Parameter) else tensor)
    return Stack(model, cacheable)
