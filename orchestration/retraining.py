"""Some schemes need the provider's layers trained. The provider does that here, and gets a new model's folder."""

from pathlib import Path

import safetensors.torch
import torch

from orchestration.nodes.foreground import default_split
from orchestration.nodes.options import DEFAULT_MODEL, NodeOptions
from provider_node.service.model import Model
from splitveil.errors import BadInput
from splitveil.files import private_folder, write_private
from splitveil.model.weights import ENCODERS_FILE, TRAINED_FOR, TRAINED_WITH
from splitveil.progress import Progress
from user_node.rng import KeyedRandom
from user_node.scheme import Scheme
from user_node.settings import TrainingSettings
from user_node.training.keys import Key
from user_node.training.loop import fresh_key, optimise

ORIGIN_FILE = "trained-from.txt"


def check_retraining(scheme: Scheme, split: int, depth: int, dtype: str) -> None:
    if dtype != "float32":
        raise BadInput("a model is trained in float32; give --dtype when it is served")
    if not 0 < split < depth:
        raise BadInput(f"{scheme.name} needs layers on both sides: give --split from 1 to {depth - 1}")


def retrain(
    scheme: Scheme, settings: TrainingSettings, options: NodeOptions, folder: Path, progress: Progress
) -> dict[str, float]:
    """Training resumes from a checkpoint beside the folder, which appears only when it is whole."""
    method, checkpoint = scheme.model_trainer, folder.with_name(f"{folder.name}.checkpoint")
    assert method is not None
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not empty; serve it with --model, or name a new folder with --to")
    progress("Loading the model", 0, 1)
    model = Model.load(options.model or DEFAULT_MODEL, options.device or "auto")
    stack, split = model.stack, default_split(model.stack) if options.split is None else options.split
    check_retraining(scheme, split, stack.depth, options.dtype or "float32")
    progress("Loading the model", 1, 1)
    key = Key.load(checkpoint, str(stack.device)) if checkpoint.exists() else None
    fixed = {"scheme": scheme.name, "model": model.fingerprint, "split": split}
    config, corpus = method.configure(settings, key.config if key else None, stack.context - 1, **fixed)
    if key and not (method.continues(key.config, config) and key.config.model_dump(include=set(fixed)) == fixed):
        raise BadInput(
            f"{checkpoint} was begun with another scheme, model, split or hyperparameters; remove it to start anew"
        )
    rng = KeyedRandom.fresh() if settings.seed is None else KeyedRandom(str(settings.seed).encode())
    key = key or fresh_key(config, method.draw(stack, config, rng), rng)
    key.config = config
    trainer = method(stack, model.chat, corpus.split()[0], key)
    optimise(trainer, checkpoint, f"Training a model for {scheme.name}", progress)
    draft = private_folder(folder.with_name(f".{folder.name}.draft"))
    setattr(stack.model.config, TRAINED_FOR, f"{scheme.name} {split}")
    setattr(stack.model.config, TRAINED_WITH, config.setting)
    stack.model.save_pretrained(draft)
    model.chat.tokenizer.save_pretrained(draft)
    safetensors.torch.save_file({k: v.detach().cpu() for k, v in trainer.encoders().items()}, draft / ENCODERS_FILE)
    write_private(draft / ORIGIN_FILE, f"{model.location}\n".encode())
    draft.replace(folder)
    checkpoint.unlink(missing_ok=True)
    with torch.no_grad():
        return trainer.metrics()
