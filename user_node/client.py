"""The user node as a Python object."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from splitveil.errors import BadInput
from splitveil.model.engine import Engine, pick_device
from splitveil.model.weights import TRAINED_WITH
from splitveil.progress import Progress, silent
from splitveil.sealed.wire import FindDealer
from splitveil.wire.certificates import client_identity
from user_node.conversation import Conversation
from user_node.protocol import ProtocolContext
from user_node.records.ledger import ConversationLedger, Ledger
from user_node.records.transcript import Transcript
from user_node.remote.client_model import ClientModel
from user_node.remote.connection import MakeRoom
from user_node.remote.link import Link
from user_node.remote.provider import Provider
from user_node.rng import conversation_rng
from user_node.scheme import Scheme
from user_node.schemes import find_scheme
from user_node.sealed.terms import prepare
from user_node.settings import ConversationSettings, TrainingSettings, settings_from_python
from user_node.split.backend import SplitBackend, sampling_for
from user_node.training.keys import Key, Keyring
from user_node.training.trainer import train

CACHED_POSITIONS = 1 << 17  # or as many as the provider allows, if that is more


class Client:
    """`folder` is a home's `user` folder, with a certificate that the provider at `address` accepts."""

    def __init__(
        self,
        folder: Path | str,
        address: str,
        device: str = "auto",
        plugins: Sequence[str] = (),
        progress: Progress = silent,
        record: bool = True,
        find_dealer: FindDealer | None = None,
        pin: str | None = None,
    ) -> None:
        self.folder, self._plugins = Path(folder), plugins
        self.scheme("plain")  # A plugin that cannot load is reported now.
        self._transcript = Transcript(self.folder / "transcript.jsonl")
        self.remote = Provider(address, client_identity(self.folder / "tls"), find_dealer)
        engine = Engine(positions=max(self.remote.model_info.limits.cache_positions, CACHED_POSITIONS))
        place = pick_device(device)
        self.client_model = engine.call(
            lambda: ClientModel(self.remote, self.folder / "shares", engine, place, progress)
        )
        if pin is not None:
            self.client_model.pin(pin)
        self.keyring = Keyring(
            self.folder / "keys",
            self.client_model.model_info.model,
            self.client_model.split,
            str(self.client_model.device),
        )
        self._ledger = Ledger(self.folder / "ledger.sqlite") if record else None
        self._training = threading.Lock()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.remote.close()
        if self._ledger:
            self._ledger.close()
        self.client_model.engine.close()

    def scheme(self, name: str) -> Scheme:
        return find_scheme(name, self._plugins)

    def scheme_at(self, name: str, settings: Mapping[str, Any]) -> Scheme:
        """It refuses a scheme that needs what the provider does not give, or a model that was trained otherwise."""
        scheme = self.scheme(name).at(settings)
        scheme.check(self.client_model.model_info)
        if scheme.model_trainer is None:
            return scheme
        trained = dict(getattr(self.client_model.stack.model.config, TRAINED_WITH, {}))
        if not scheme.hyperparameters.items() <= trained.items():
            command = f"splitveil train {name}{_as_flags(scheme.hyperparameters)} --to FOLDER"
            raise BadInput(f"these settings of {name} need a model of their own; run `{command}`, and serve that")
        return scheme.at({**trained, **scheme.given})

    def needs_training(self, name: str, settings: Mapping[str, Any] | None = None) -> bool:
        scheme = self.scheme_at(name, settings or {})
        return scheme.trainer is not None and scheme.key_in(self.keyring) is None

    def key_for(self, scheme: Scheme) -> Key | None:
        """A key that holds only settings is made here, since that takes no time and sends nothing."""
        if (key := scheme.key_in(self.keyring)) or scheme.trainer is None:
            return key
        if scheme.trainer.steps == 0:
            return self.train(scheme.name, TrainingSettings(options=dict(scheme.given), aside=True))
        command = f"splitveil train {scheme.key_name}{_as_flags(scheme.hyperparameters)}"
        raise BadInput(f"there is no {scheme.key_name} key for this model; run `{command}`")

    def train(self, name: str, settings: TrainingSettings | None = None, progress: Progress = silent) -> Key | None:
        """None says that the scheme has no key, and is ready as it is."""
        scheme, settings = self.scheme(name), settings or TrainingSettings()
        scheme.check(self.client_model.model_info)
        if settings.aside:
            options = scheme.at(settings.options).hyperparameters
            settings = settings.model_copy(update={"options": options, "aside": bool(options)})
        if untrained := settings.options.keys() & (scheme.settings.model_fields if scheme.settings else ()):
            raise BadInput(f"{min(untrained)} is no part of a key; give it to `run` or `chat` with --set")
        if scheme.trainer is None:
            if settings.options:
                raise BadInput(f"{name} has no key, so there is nothing to --set")
            return None
        rng = conversation_rng(self.folder, settings.seed, 0).child("key", scheme.key_name)
        with self._training:
            parts = self.client_model, self.remote, self.keyring
            return train(scheme.key_name, scheme.trainer, settings, *parts, rng, progress)

    def prepare_sealed(self, progress: Progress = silent) -> None:
        """Get the provider and the dealer ready now, which a sealed conversation would otherwise wait for."""
        self.scheme("sealed").check(self.client_model.model_info)
        prepare(self.remote, self.client_model, progress)

    def models(self) -> list[str]:
        return [self.client_model.model_info.name]

    def model_for(self, wanted: str | None) -> str:
        return self.client_model.model_info.name

    def when_full(self, make_room: MakeRoom) -> None:
        self.remote.make_room = make_room

    def conversation(self, **choices: Any) -> Conversation:
        """Takes the fields of `ConversationSettings`. `policy` may also be whatever `--policy` takes."""
        return self.open(settings_from_python(choices))

    def open(self, settings: ConversationSettings) -> Conversation:
        scheme = self.scheme_at(settings.scheme, settings.settings)
        key, rng = self.key_for(scheme), conversation_rng(self.folder, settings.seed, settings.index)
        ledger = self._ledger if settings.record else None
        settings = settings.model_copy(update={"record": ledger is not None, "settings": dict(scheme.given)})
        text_step = scheme.start_text_step(settings.policy, rng)
        sampling, link = sampling_for(settings, self.remote, rng), Link(self.remote, ConversationLedger(ledger))
        backend = SplitBackend(ProtocolContext(scheme, settings, key, rng, sampling, self.client_model, link))
        return Conversation(settings, text_step, backend, self._transcript)


def _as_flags(settings: Mapping[str, Any]) -> str:
    return "".join(f" --set {name}={value}" for name, value in settings.items())
