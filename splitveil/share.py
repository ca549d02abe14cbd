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

ENCODERS_FILE = "encoders.safetensors"  # in a model's folder
TRAINED_FOR = "splitveil_trained_for"  # in its config


def shared_tensors(stack: Stack, split: int) -> dict[str, Tensor]:
    """The first `split` layers, and whatever the model calls on its way to layer 0."""
    return _tensors(stack, _called(stack, 0) | set(stack.layers[:split].modules()))


def tail_tensors(stack: Stack, tail: int) -> dict[str, Tensor]:
    """The last `tail` layers and all that follows them. A head that is tied to the embeddings is left out."""
    if not tail:
        return {}
    wanted = (_called(stack, None) - _called(stack, 0)) | set(stack.layers[-tail:].modules())
    return {name: tensor for name, tensor in _tensors(stack, wanted).items() if tensor is not stack.embeddings}


def _called(stack: Stack, leave: int | None) -> set[nn.Module]:
    """The modules outside the layers that run on the way to a layer, or to the logits."""
    called: set[nn.Module] = set()
    hooks = [module.register_forward_pre_hook(lambda module, _: called.add(module)) for module in stack.model.modules()]
    states = stack.encode(torch.zeros(1, 1, dtype=torch.long), 0)
    if leave is None:
        stack.logits(states, stack.depth)
    for hook in hooks:
        hook.remove()
    return called - set(stack.layers.modules())


def _tensors(stack: Stack, modules: set[nn.Module]) -> dict[str, Tensor]:
    return {
        name: tensor
        for prefix, module in stack.model.named_modules()
        if module in modules
        for name, tensor in chain(
            module.named_parameters(prefix, recurse=False), module.named_buffers(prefix, recurse=False)
        )
    }


def layer_weights(stack: Stack, start: int, end: int) -> dict[str, Tensor]:
    """Copies of some layers' weights, by their names in the model, to start private layers from."""
    layers = {id(weight) for weight in stack.layers[start:end].parameters()}
    named = stack.model.named_parameters()
    return {name: weight.detach().float().clone() for name, weight in named if id(weight) in layers}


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
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    for name, tensor in tensors.items():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        empty = getattr(module, attribute)
        if not isinstance(empty, Tensor) or empty.shape != tensor.shape:
            raise Fault("the shared weights do not fit the shared config")
        setattr(module, attribute, nn.Parameter(tensor.detach()) if isinstance(empty, nn.Parameter) else tensor)
    if tied:
        model.get_output_embeddings().weight = model.get_input_embeddings().weight
    return Stack(model, cacheable)
