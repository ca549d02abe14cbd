"""This loads the model that a provider serves, and checks that it gives the same logits when it is cut."""

import hashlib
import json
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from provider_node.service.config import ProviderConfig
from splitveil.errors import BadInput, Fault
from splitveil.model.chat import ChatFormat, loading
from splitveil.model.engine import SPREAD, Engine, Route, pick_device, run_alone
from splitveil.model.fast.runner import Step, covers
from splitveil.model.heap import give_back
from splitveil.model.kv_cache import KVCache
from splitveil.model.sampling import sampling_of
from splitveil.model.slice import ModelSlice
from splitveil.model.weights import ENCODERS_FILE, TRAINED_FOR, assemble, client_tensors, config_from_json, tail_tensors
from splitveil.v1 import provider_pb2 as wire
from splitveil.wire.codec import DTYPES, PROTOCOL, dtype_name

MAX_POSITIONS = 4096
MAX_TOP = 256


@dataclass(eq=False)
class Model:
    source: str
    stack: ModelSlice
    chat: ChatFormat

    @classmethod
    def load(cls, source: str, device: str = "auto", dtype: str = "float32") -> "Model":
        if dtype not in DTYPES or not DTYPES[dtype].is_floating_point:
            raise BadInput("the dtype must be float32, bfloat16 or float16")
        place, spread = pick_device(device), {"device_map": "auto"} if device == SPREAD else {}
        chat = ChatFormat.of_model(source)
        with loading(source) as options:
            # On a GPU, transformers would otherwise download kernels from the hub and run them.
            model: Any = AutoModelForCausalLM.from_pretrained(
                source, dtype=DTYPES[dtype], use_kernels=False, **options, **spread
            )
        if any(weight.is_meta for weight in model.parameters()):
            raise BadInput(f"{source} does not fit in this machine's devices")
        return cls(source, ModelSlice(model if spread else model.to(place)), chat)

    @property
    def location(self) -> str:
        """The model can be loaded by this name from any working folder."""
        return str(Path(self.source).resolve()) if Path(self.source).is_dir() else self.source

    @cached_property
    def fingerprint(self) -> str:
        config = json.loads(self._fixed_parts[wire.ShareReply.PART_CONFIG])
        # A model stays the same model, and its keys stay valid, when a library is upgraded.
        digest = hashlib.sha256(repr((config["model_type"], sorted(self.chat.backend.get_vocab().items()))).encode())
        for _, tensor in sorted(self.stack.model.named_parameters()):
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def describe(self, config: ProviderConfig) -> wire.DescribeReply:
        stack, model = self.stack, self.stack.model
        self._check_range(config.split)
        if not 0 <= config.tail <= max(stack.depth - config.split - 1, 0):
            raise BadInput(
                f"--split {config.split} and --tail {config.tail} leave the provider none of {stack.depth} layers"
            )
        given = client_tensors(stack, config.split) | tail_tensors(stack, config.tail)
        given_ids = {id(tensor) for tensor in given.values()}
        stops = model.generation_config.eos_token_id
        stops = [*(stops if isinstance(stops, list) else [stops]), self.chat.tokenizer.eos_token_id]
        return wire.DescribeReply(
            protocol=PROTOCOL,
            model=self.fingerprint,
            name=Path(self.source).name if Path(self.source).is_dir() else self.source,
            depth=stack.depth,
            width=stack.width,
            vocabulary=stack.vocabulary,
            dtype=dtype_name(stack.dtype),
            stop_tokens=sorted({token for token in stops if token is not None}),
            sampling=sampling_of(model.generation_config),
            split=config.split,
            tail=config.tail,
            withheld=config.withheld,
            trained_for=getattr(model.config, TRAINED_FOR, ""),
            parameters=sum(weight.numel() for weight in model.parameters()),
            shared_parameters=sum(weight.numel() for weight in model.parameters() if id(weight) in given_ids),
            head_shared=id(model.get_output_embeddings().weight) in given_ids,
            cacheable=stack.cacheable,
            context=stack.context,
            max_positions=MAX_POSITIONS,
            max_top=MAX_TOP,
            max_guesses=config.limits.guesses,
            takes_batches=True,
            share_version=int.from_bytes(hashlib.sha256(b"".join(self._fixed_parts.values())).digest()[:8]),
        )

    def client_parts(self, config: ProviderConfig) -> dict[wire.ShareReply.Part.ValueType, bytes]:
        parts = {
            wire.ShareReply.PART_WEIGHTS: client_tensors(self.stack, config.split),
            wire.ShareReply.PART_TAIL: tail_tensors(self.stack, config.tail),
        }
        packed = {
            part: safetensors.torch.save({name: tensor.detach().cpu().clone() for name, tensor in tensors.items()})
            for part, tensors in parts.items()
        }
        give_back()
        return self._fixed_parts | packed

    @cached_property
    def _fixed_parts(self) -> dict[wire.ShareReply.Part.ValueType, bytes]:
        config = json.loads(self.stack.model.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        encoders = Path(self.source) / ENCODERS_FILE
        return {
            wire.ShareReply.PART_ENCODERS: encoders.read_bytes() if encoders.exists() else safetensors.torch.save({}),
            wire.ShareReply.PART_CONFIG: json.dumps(config).encode(),
            wire.ShareReply.PART_TOKENIZER: self.chat.backend.to_str().encode(),
            wire.ShareReply.PART_CHAT: json.dumps(self.chat.described).encode(),
        }

    @torch.no_grad()
    def check_cut(self, split: int, engine: Engine | None = None) -> None:
        """Refuse a cut whose halves do not add up to the model. A cache that is not exact is done without.

        With an engine, the provider's half runs on the kernels and graphs that its conversations will use.
        """
        self._check_range(split)
        stack = self.stack
        if engine and covers(stack):
            if not self._halves_match(split, engine):
                raise Fault(f"the batched path does not match the whole model on {stack.device}")
            return
        for stack.cacheable in (True, False):
            with suppress(Exception):  # Each family that cannot be cut fails in a way of its own.
                if self._halves_match(split, None):
                    return
        raise BadInput(
            f"{type(stack.model).__name__} cannot be cut at layer {split}: its halves do not match the whole"
        )

    def _check_range(self, split: int) -> None:
        if not 0 <= split <= (depth := self.stack.depth):
            raise BadInput(f"split {split} is out of range: this model has {depth} layers, so 0 to {depth}")

    def _halves_match(self, split: int, engine: Engine | None) -> bool:
        stack, (tokens, whole) = self.stack, self._sample_logits
        config = config_from_json(self._fixed_parts[wire.ShareReply.PART_CONFIG])
        early = assemble(config, client_tensors(stack, split), stack.cacheable)
        with closing(KVCache()) as near, closing(KVCache()) as far:
            for start, piece in ((0, torch.cat([tokens[:3], tokens[:1]])), (3, tokens[3:5]), (5, tokens[5:])):
                near.rewind(start)
                far.rewind(start)
                # The engine would give the client's half a cache of its own, as large as the provider's.
                states = run_alone(Route(early, 0, split), Step(near, len(piece)), piece)
                route, step = Route(stack, split, None), Step(far, len(piece))
                halves = (engine.run(route, [step], states) if engine else run_alone(route, step, states))[0].cpu()
        return bool((halves - whole).abs().mean() <= (1e-3 if stack.dtype == torch.float32 else 0.15) * whole.std())

    @cached_property
    def _sample_logits(self) -> tuple[Tensor, Tensor]:
        """Gives some tokens, and the logits that follow them by the stock forward pass."""
        tokens = torch.randint(self.stack.vocabulary, (6,), generator=torch.Generator().manual_seed(0))
        logits = self.stack.model(input_ids=tokens[None].to(self.stack.device), use_cache=False).logits
        return tokens, logits[0, -1].float().cpu()
