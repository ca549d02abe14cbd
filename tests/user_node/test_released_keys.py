"""Keys that version 0.2.0 trained give the states that they gave then, and can be trained further."""

from contextlib import closing

import pytest
import safetensors.torch
import torch
from paths import SAMPLES
from tiny import FAMILIES, save_model

from orchestration.scratch import scratch_pair
from provider_node.service.model import Model
from user_node.rng import KeyedRandom
from user_node.settings import TrainingSettings
from user_node.split.prompt import Prompt
from user_node.training.keys import Key

KEYS, TEXT = SAMPLES / "keys-0.2.0", "The train is late."
NARROW = FAMILIES["llama"] | {"hidden_size": 8, "head_dim": 2, "intermediate_size": 8}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with scratch_pair(
        Model.load(save_model(tmp_path_factory.mktemp("narrow"), "llama", config=NARROW), "cpu"), 1
    ) as own:
        yield own


def states_under(client, scheme):
    row = client.client_model.chat.encode(TEXT)
    encoder = client.scheme(scheme).start_encoder(client.client_model, client.keyring.get(scheme), KeyedRandom(b"a"))
    with closing(encoder):
        encoder.open_turn(Prompt(row))
        return encoder.encode(row, 0)


@pytest.mark.parametrize("scheme", ["tag", "tortuga", "rotate", "sgt"])
def test_a_released_key_is_ours_and_gives_the_same_states(client, scheme):
    key = Key.load(KEYS / f"{scheme}.safetensors")
    key.config.model = client.client_model.model_info.model  # Another version of transformers may name it otherwise.
    key.save(client.keyring.path(scheme))
    assert not client.needs_training(scheme, {"objective": "quick"})
    assert client.needs_training(scheme, {"objective": "paper"})
    torch.testing.assert_close(states_under(client, scheme), safetensors.torch.load_file(KEYS / "states")[scheme])
    further = client.train(scheme, TrainingSettings(steps=key.done + 1))
    assert further.done == key.done + 1 and further.tensors["seed"].equal(key.tensors["seed"])
