"""The part of a model that a user needs to reach a layer, and a stack rebuilt from just that part."""

import json
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from splitveil.errors import Fault
from splitveil.model.slice import ModelSlice

ENCODERS_FILE = "encoders.safetensors"  # in a model's folder
TRAINED_FOR = "splitveil_trained_for"  # in its config
TRAINED_WITH = "splitveil_trained_with"  # the hyperparameters, beside that
# Even an empty model takes memory and time for each of its layers and experts, and a config for each of its labels.
MOST_PARTS, MOST_EXPERTS_IN_ALL, LARGEST_SIZE = 2048, 1 << 16, 1 << 24
_COUNTS_PARTS = re.compile(r"(num|n)_(\w+_)?(layer|head|expert|label|block|group|codebook)s?|\w+_(layers|experts)")
_FETCHES_OR_RUNS = re.compile("auto_map|quantization_config|custom_pipelines|_implementation|^backbone$|^__")


def client_tensors(stack: ModelSlice, split: int) -> dict[str, Tensor]:
    """Gives the first `split` layers, and whatever the model calls on its way to layer 0."""
    return _tensors(stack, _called(stack, 0) | set(stack.layers[:split].modules()))


def tail_tensors(stack: ModelSlice, tail: int) -> dict[str, Tensor]:
    """Gives the last `tail` layers and all that follows them. A head that is tied to the embeddings is left out."""
    if not tail:
        return {}
    wanted = (_called(stack, None) - _called(stack, 0)) | set(stack.layers[-tail:].modules())
    return {name: tensor for name, tensor in _tensors(stack, wanted).items() if tensor is not stack.embeddings}


def shortened(stack: ModelSlice, depth: int) -> ModelSlice:
    """Gives a model that has only the first layers of this one, and shares its tensors."""
    config = deepcopy(stack.model.config)
    config.num_hidden_layers = depth
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:depth]
    return assemble(config, _tensors(stack, set(stack.model.modules()) - set(stack.layers[depth:].modules())))


def _called(stack: ModelSlice, end_layer: int | None) -> set[nn.Module]:
    """Finds the modules outside the layers that run on the way to a layer, or to the logits."""
    called: set[nn.Module] = set()
    hooks = [module.register_forward_pre_hook(lambda module, _: called.add(module)) for module in stack.model.modules()]
    states = stack.encode(torch.zeros(1, 1, dtype=torch.long), 0)
    if end_layer is None:
        stack.logits(states, stack.depth)
    for hook in hooks:
        hook.remove()
    return called - set(stack.layers.modules())


def _tensors(stack: ModelSlice, modules: set[nn.Module]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for prefix, module in stack.model.named_modules():
        if module in modules:
            tensors |= chain(
                module.named_parameters(prefix, recurse=False), module.named_buffers(prefix, recurse=False)
            )
            if hasattr(module, "packed"):  # A `PackedLinear`'s weight is no parameter.
                tensors[f"{prefix}.weight"] = cast(Tensor, module.weight)
    return tensors


def layer_weights(stack: ModelSlice, start: int, end: int) -> dict[str, Tensor]:
    """Gives copies of some layers' weights, by their names in the model, to start private layers from."""
    layers = {id(weight) for weight in stack.layers[start:end].parameters()}
    named = stack.model.named_parameters()
    return {name: weight.detach().float().clone() for name, weight in named if id(weight) in layers}


def by_encoder(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Groups the tensors of an encoders file, whose names begin with their encoder's number."""
    parts: dict[str, dict[str, Tensor]] = {}
    for full_name, tensor in tensors.items():
        number, _, name = full_name.partition(".")
        parts.setdefault(number, {})[name] = tensor
    return [weights for _, weights in sorted(parts.items())]


def config_from_json(text: bytes) -> Any:
    """Reads a causal model's config, of a size that a real one has, without the keys that would fetch or run code."""

    def harmless(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if not _FETCHES_OR_RUNS.search(key)}

    config = json.loads(text, object_hook=harmless)
    _check_families(config)
    _check_sizes(config)
    return AutoConfig.for_model(**config)


def _check_families(config: dict[str, Any]) -> None:
    """The configs of some other kinds of model reach for the hub as they are built."""
    if config.get("model_type") not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise Fault("the provider's config is not that of a causal model which this transformers knows")
    others = _families(config) - set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    if others and others - _families(AutoConfig.for_model(config["model_type"]).to_dict()):
        raise Fault("the provider's config holds another kind of model")


def _families(config: dict[str, Any]) -> set[str]:
    return {value for key, value in _leaves("", config) if key == "model_type" and value}


def _check_sizes(config: dict[str, Any]) -> None:
    numbers = [(key, abs(value)) for key, value in _leaves("", config) if isinstance(value, int)]
    counts = [(key, value) for key, value in numbers if _COUNTS_PARTS.fullmatch(key)]
    if _families(config) == {"doge"}:  # Its thousands of experts are rows of one table.
        counts = [(key, value) for key, value in counts if key != "num_experts"]
    layers, experts = (max((n for key, n in counts if word in key), default=1) for word in ("layer", "expert"))
    if (
        any(value > MOST_PARTS for _, value in counts)
        or layers * experts > MOST_EXPERTS_IN_ALL
        or any(value > LARGEST_SIZE and not re.search("theta|base|seed", key) for key, value in numbers)
    ):
        raise Fault("the provider's config has sizes that no real model has")


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from (leaf for inner in value.items() for leaf in _leaves(*inner))
    elif isinstance(value, list):
        yield from (leaf for inner in value for leaf in _leaves(key, inner))
    else:
        yield key, value


def assemble(config: Any, tensors: Mapping[str, Tensor], cacheable: bool = True) -> ModelSlice:
    """Builds a slice that holds the given tensors, uncopied. The rest of the model takes no memory."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    for name, tensor in tensors.items():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        empty = getattr(module, attribute)
        if not isinstance(empty, Tensor) or empty.shape != tensor.shape:
            raise Fault("the client's weights do not fit the provider's config")
        setattr(module, attribute, nn.Parameter(tensor.detach()) if isinstance(empty, nn.Parameter) else tensor)
    if tied:
        model.get_output_embeddings().weight = model.get_input_embeddings().weight
    return ModelSlice(model, cacheable)
