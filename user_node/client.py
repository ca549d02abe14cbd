"""The user node as a Python object."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from splitveil.certificates import client_identity
from splitveil.engine import Engine, pick_device
from splitveil.errors import BadInput, explain
from splitveil.progress import Progress, silent
from user_node.conversation import Conversation
from user_node.draws import conversation_draws
from user_node.keys import Key, Keyring
from user_node.ledger import Ledger
from user_node.remote import Remote
from user_node.scheme import Scheme
from user_node.schemes import find_scheme
from user_node.settings import ConversationSettings, TrainingSettings
from user_node.shared import Shared
from user_node.training import train


class Client:
    """`folder` is a home's `user` folder, with a certificate that the provider at `address` accepts."""

    def __init__(
        self,
        folder: Path | str,
        address: str,
        device: str = "auto",
        plugins: Sequence[str] = (),
        progress: Progress = silent,
    ) -> None:
        self.folder, self._plugins = Path(folder), plugins
        self.scheme("plain")  # A plugin that cannot load is reported now.
        self.remote = Remote(address, client_identity(self.folder / "tls"))
        self.shared = Shared(self.remote, self.folder / "shares", Engine(), pick_device(device), progress)
        self.keyring = Keyring(
            self.folder / "keys", self.shared.offer.model, self.shared.split, str(self.shared.device)
        )
        self._ledger = Ledger(self.folder / "ledger.sqlite")
        self._training = threading.Lock()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.remote.close()
        self._ledger.close()
        self.shared.engine.close()

    def scheme(self, name: str) -> Scheme:
        return find_scheme(name, self._plugins)

    def needs_training(self, name: str) -> bool:
        scheme = self.scheme(name)
        return scheme.trainer is not None and self.keyring.get(scheme.key_name) is None

    def train(self, name: str, settings: TrainingSettings | None = None, progress: Progress = silent) -> Key:
        scheme = self.scheme(name)
        if scheme.trainer is None:
            raise BadInput(f"{name} has no key to train")
        with self._training:
            settings = settings or TrainingSettings()
            return train(scheme.key_name, scheme.trainer, settings, self.shared, self.remote, self.keyring, progress)

    def conversation(self, **choices: Any) -> Conversation:
        """Takes the fields of `ConversationSettings`."""
        try:
            settings = ConversationSettings(**choices)
        except ValidationError as error:
            raise BadInput(explain(error)) from None
        scheme = self.scheme(settings.scheme)
        if self.needs_training(settings.scheme):
            raise BadInput(f"there is no {scheme.key_name} key for this model; run `splitveil train {scheme.key_name}`")
        key = self.keyring.get(scheme.key_name) if scheme.trainer else None
        draws = conversation_draws(self.folder, settings.seed, settings.index)
        transcript = self.folder / "transcript.jsonl"
        return Conversation(settings, scheme, key, draws, self.shared, self.remote, self._ledger, transcript)
