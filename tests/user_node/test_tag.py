"""Training a tag key over the wire, and using it."""

import random
import shutil
from contextlib import closing

import pytest
import safetensors.torch
import torch
from tiny import save_model

from orchestration.scratch import scratch_pair
from provider_node.log.database import Log
from provider_node.service.model import Model
from splitveil.corpus import Corpus
from splitveil.errors import BadInput
from user_node.settings import TrainingSettings
from user_node.training.inverter_loss import public_inverter
from user_node.training.keys import Key

TAG_LENGTH = 10
SHORT = TrainingSettings(steps=4, length=48)


@pytest.mark.parametrize("target", ["labels", "plain"])
def test_a_key_fools_its_inverter_at_every_position_behind_the_tag_alone(tiny, target):
    # Any deeper, the inverter reads too little of so narrow a model to tell a key from none.
    with scratch_pair(tiny, 1) as client, closing(Log(client.folder.parent / "provider" / "log.sqlite")) as log:
        key, client_model = (
            client.train("tag", TrainingSettings(steps=160, length=48, target=target)),
            client.client_model,
        )
        assert any(call.method == "Gradient" for call in log.calls())
    inverter, tag = public_inverter(client_model, Corpus.load()), key.tensors["tag"].cpu()
    rows = Corpus.load().split()[1].rows(client_model.chat, 16, 48, random.Random(0))

    def read(stack, prefix):
        states = stack.encode(torch.cat([prefix.expand(16, -1), rows], 1), 1)
        return (inverter.read(states[:, TAG_LENGTH:]).cpu() == rows).float()

    tagged, untagged = (read(key.stack(client_model), prefix) for prefix in (tag, torch.arange(100, 100 + TAG_LENGTH)))
    assert max(tagged[:, :24].mean(), tagged[:, 24:].mean()) < read(client_model.stack, tag).mean() / 2
    assert tagged.mean() < untagged.mean() / 2


def test_interrupted_training_resumes_to_the_same_key(client):
    def interrupt_at(step):
        def progress(task, done, total):
            if done == step:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            client.train("tag", TrainingSettings(steps=8, length=48), progress)

    keyring = client.keyring
    interrupt_at(2)
    assert client.needs_training("tag")
    saved = keyring.checkpoint_path("tag").read_bytes()
    straight = client.train("tag")
    keyring.path("tag").unlink()
    keyring.checkpoint_path("tag").write_bytes(saved)
    interrupt_at(6)
    seen = []
    resumed = client.train("tag", None, lambda task, done, total: seen.append(done))
    assert seen == [6, 7, 8]
    torch.testing.assert_close(resumed.tensors, straight.tensors)


def test_nothing_goes_out_past_the_trained_length(client, log):
    client.train("tag", SHORT)
    conversation = client.conversation(scheme="tag", max_new_tokens=100)
    assert "cut at the 48 tokens that the key was trained for" in conversation.say("Hello there").warnings[0]
    with pytest.raises(BadInput, match="--length"):
        conversation.say("More")
    sent = [record.message() for record in log if (record.call.method, record.direction) == ("Converse", "request")]
    assert max(request.start + request.states.shape[0] for request in sent) == TAG_LENGTH + 48


def test_keys_are_fresh_private_and_tied_to_their_model(client, tmp_path):
    first, path = client.train("tag", SHORT), client.keyring.path("tag")
    assert path.stat().st_mode & 0o077 == 0
    with scratch_pair(Model.load(save_model(tmp_path, "llama", seed=1), "cpu"), 2) as other:
        assert not torch.equal(other.train("tag", SHORT).tensors["tag"], first.tensors["tag"].cpu())
        shutil.copy(path, other.keyring.path("tag"))
        with pytest.raises(BadInput, match="another model"):
            other.conversation(scheme="tag")


def test_a_users_own_corpus_is_what_the_provider_sees(client, log, tmp_path):
    (tmp_path / "own.txt").write_text("\ufeff" + "Zebras graze at dawn.\r\n\r\n" * 5)
    client.train("tag", SHORT.model_copy(update={"corpus": tmp_path / "own.txt"}))
    request = [record for record in log if record.direction == "request"][-1].message()
    labels = torch.frombuffer(bytearray(request.labels.chunks[0]), dtype=torch.long)
    assert "Zebras graze" in client.client_model.chat.decode(labels[labels >= 0].tolist())


def test_a_key_of_a_newer_format_is_refused_by_name(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "key", {"format": "2"})
    with pytest.raises(BadInput, match="has format 2"):
        Key.load(tmp_path / "key")


@pytest.mark.parametrize("name", ["tag+tag", "tog"])
def test_an_impossible_scheme_is_refused(client, name):
    with pytest.raises(BadInput, match=r"cannot combine|no scheme"):
        client.conversation(scheme=name)
