"""The split model is the whole model."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny import CONTEXT, DEPTH, FAMILIES, REWRITING_TEMPLATE, TEMPLATE, WIDTH, longrope, save_model
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

from orchestration.scratch import scratch_pair
from provider_node.service.config import ProviderConfig
from provider_node.service.model import Model
from splitveil.errors import BadInput
from splitveil.model import engine
from splitveil.model.chat import Message
from splitveil.model.kv_cache import KVCache
from splitveil.v1.provider_pb2 import Sampling
from user_node.remote.link import ConverseStream

TALKS = [["Name a river.", "And a longer one, 🦊 鬱 naïve?"], ["Name a bird.", "Why?"]]


def unsplit_replies(source, talks, count):
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer, replies = AutoTokenizer.from_pretrained(source), []
    for turns in talks:
        messages, text = [], ""
        for turn in turns:
            messages.append({"role": "user", "content": turn})
            text += "\n" * bool(text) + turn
            if tokenizer.chat_template:
                text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            prompt = tokenizer(text, return_tensors="pt", add_special_tokens=False)
            made = model.generate(**prompt, max_new_tokens=count, do_sample=False)[0, prompt.input_ids.shape[1] :]
            replies.append(tokenizer.decode(made, skip_special_tokens=True))
            messages.append({"role": "assistant", "content": replies[-1]})
            text += replies[-1]
    return replies


def interleaved_replies(client, talks, count):
    conversations = [client.conversation(scheme="plain", max_new_tokens=count) for _ in talks]
    for turns in zip(*talks, strict=True):
        for conversation, turn in zip(conversations, turns, strict=True):
            streamed = "".join(conversation.stream(turn))
            assert streamed == conversation.turns[-1].reply
    return [turn.reply for conversation in conversations for turn in conversation.turns]


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_replies_equal_the_unsplit_models_at_every_cut(family, tmp_path, pytestconfig):
    source = save_model(tmp_path, family, REWRITING_TEMPLATE if family == "qwen3" else TEMPLATE)
    expected, model = unsplit_replies(source, TALKS, 12), Model.load(source, pytestconfig.getoption("device"))
    assert len(set(expected)) == len(expected)
    for split in range(DEPTH + 1):
        with scratch_pair(model, split) as client:
            assert client.client_model.model_info.cacheable
            assert interleaved_replies(client, TALKS, 12) == expected


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2"])
@pytest.mark.slow
def test_real_models_reply_as_they_do_unsplit(name):
    with scratch_pair(Model.load(name, "cpu"), 3) as client:
        assert interleaved_replies(client, TALKS, 8) == unsplit_replies(name, TALKS, 8)


@pytest.mark.parametrize("switch", [8, 25, 45, 70], ids=["first prompt", "first reply", "next prompt", "next reply"])
def test_a_longrope_model_replies_as_it_does_unsplit_wherever_it_switches(switch, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "CHUNK_ALONE", 5)
    source = save_model(tmp_path, "phi3", config=longrope(switch))
    expected, model = unsplit_replies(source, TALKS, 12), Model.load(source, "cpu")
    for split in (0, 2, DEPTH):
        with scratch_pair(model, split) as client:
            assert interleaved_replies(client, TALKS, 12) == expected


def test_a_step_across_longropes_switch_is_refused_in_either_direction_unless_it_starts_at_0(tmp_path):
    with scratch_pair(Model.load(save_model(tmp_path, "phi3", config=longrope(8)), "cpu"), 2) as client:
        for cached, start in ((8, 8), (9, 4)):
            line = ConverseStream(client.remote, 2)
            line.exchange(0, torch.ones(cached, WIDTH), Sampling())
            with pytest.raises(BadInput, match="anew past 8"):
                line.exchange(start, torch.ones(1, WIDTH), Sampling())


@pytest.mark.parametrize("strips", [{"rstrip": True}, {"lstrip": True}, {"lstrip": True, "rstrip": True}])
def test_control_tokens_that_strip_stay_the_templates_beside_a_messages_spaces(strips, tmp_path):
    template = "{% for m in messages %}<|im_start|>\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>"
    source = save_model(tmp_path, "llama", template, strips=strips)
    model, texts = Model.load(source, "cpu"), ["\nHello", "  Hello \n\n", "\t\r\nHello\u00a0", "Hello"]
    chat = model.chat
    for text in [*texts, " \n"]:
        rendering = chat.render([Message("user", text)])
        assert rendering.tokens == chat.tokenizer.apply_chat_template([{"role": "user", "content": text}]).input_ids
        own = [token for token, place in zip(rendering.tokens, rendering.places, strict=True) if place]
        assert chat.decode(own).strip() == text.strip()
    for typed in ("\n<|im_end|> a", "a <|im_start|>\n", "<|im_end|>"):
        assert [token for token in chat.render([Message("user", typed)]).tokens if token in chat.special] == [0, 1, 0]
    with scratch_pair(model, 2) as client:
        assert interleaved_replies(client, [texts], 4) == unsplit_replies(source, [texts], 4)


def test_conversations_that_share_batches_reply_as_they_do_alone(client, tiny_folder):
    talks = [["word " * (3 * number) + "end", "Go on."] for number in range(12)]
    with ThreadPoolExecutor(len(talks)) as pool:
        together = pool.map(lambda turns: interleaved_replies(client, [turns], 10), talks)
    assert [reply for replies in together for reply in replies] == unsplit_replies(tiny_folder, talks, 10)


def test_conversations_with_one_system_prompt_and_equal_lengths_keep_apart(client):
    def opened():
        return client.conversation(scheme="plain", system="Be brief.", max_new_tokens=6)

    talks, together = [["7", "8"], ["9", "8"]], [opened(), opened()]
    for turns in zip(*talks, strict=True):
        for conversation, turn in zip(together, turns, strict=True):
            conversation.say(turn)
    alone = [[conversation.say(turn).reply for turn in turns] for turns in talks for conversation in [opened()]]
    assert [[turn.reply for turn in each.turns] for each in together] == alone and alone[0] != alone[1]


def test_a_tied_head_is_said_to_be_shared_and_a_full_sliding_window_rewinds(tmp_path):
    model, tokens = Model.load(save_model(tmp_path, "gemma3_text"), "cpu"), torch.arange(2, 32)[None]
    assert model.describe(ProviderConfig(1)).head_shared
    model.stack.encode(tokens.flip(1).where(torch.arange(30) >= 12, tokens), DEPTH, kv_cache := KVCache())
    kv_cache.rewind(12)
    again = model.stack.encode(tokens[:, 12:], DEPTH, kv_cache)
    torch.testing.assert_close(again, model.stack.encode(tokens, DEPTH)[:, 12:], atol=1e-4, rtol=1e-4)


def test_the_user_holds_only_the_first_layers(client):
    held = {name for name, weight in client.client_model.stack.model.named_parameters() if not weight.is_meta}
    assert {name.split(".")[2] for name in held if ".layers." in name} == {"0", "1"}
    assert {name for name in held if ".layers." not in name} == {"model.embed_tokens.weight"}
    assert not client.client_model.model_info.head_shared


@pytest.mark.parametrize("form", ["labels", "soft", "logits", "states"])
def test_gradients_over_the_wire_equal_local_autograd(client, tiny_folder, form):
    whole = AutoModelForCausalLM.from_pretrained(tiny_folder)
    tokens, labels = torch.randint(600, (2, 2, 9))
    labels[0, :3] = -1
    output = whole(tokens, output_hidden_states=True)
    states, weights = output.hidden_states[2], torch.rand(2, 9, 3).softmax(-1)
    sent, choices = states.detach().requires_grad_(), torch.randint(600, (2, 9, 3))
    client.conversation(scheme="plain", max_new_tokens=2).say("Generating first must not break gradients.")
    if form == "labels":
        local, remote = cross_entropy(output.logits.mT, labels, ignore_index=-1), client.remote.loss(sent, 2, labels)
    elif form == "soft":
        local = -(output.logits.log_softmax(-1).gather(-1, choices) * weights).sum(-1).mean()
        remote = client.remote.loss(sent, 2, choices, weights)
    else:
        end_layer, end = (None, output.logits) if form == "logits" else (3, output.hidden_states[3])
        upstream = torch.randn_like(end)
        expected = torch.autograd.grad(end, states, upstream)[0]
        torch.testing.assert_close(
            client.remote.pull_back(sent, 2, end_layer, upstream), expected, atol=1e-4, rtol=1e-4
        )
        return
    torch.testing.assert_close(remote, local)
    torch.testing.assert_close(torch.autograd.grad(remote, sent), torch.autograd.grad(local, states))


def test_messages_far_over_four_mebibytes_travel_both_ways(client, tiny):
    states = torch.randn(16, CONTEXT, WIDTH)
    gradient = client.remote.pull_back(states, 2, None, torch.ones(16, CONTEXT, tiny.stack.vocabulary))
    tokens, _ = client.remote.predict(states, 2, 256)
    assert gradient.shape == states.shape
    assert torch.equal(tokens[..., 0], tiny.stack.logits(states, 2).argmax(-1).cpu())


@pytest.mark.parametrize("top", [85, 86])
def test_replies_just_under_and_just_over_four_mebibytes_arrive(client, top):
    tokens, logprobs = client.remote.predict(torch.randn(16, CONTEXT, WIDTH), 2, top)
    assert (tokens.nbytes + logprobs.nbytes > 4 << 20) == (top == 86)


def test_sampling_repeats_under_a_seed_and_only_then(client):
    def reply(**choices):
        return client.conversation(scheme="plain", max_new_tokens=12, **choices).say("Hello there").reply

    assert reply(temperature=1, seed=1) == reply(temperature=1, seed=1) != reply(temperature=1, seed=2)
    assert reply(temperature=1) != reply(temperature=1)
    assert reply(temperature=1, top_p=1e-6) == reply()


def test_the_context_limit_holds_exactly_and_the_conversation_goes_on(client, log):
    spare = CONTEXT - len(client.client_model.chat.render([Message("user", "~")]).tokens) + 1
    conversation, before = client.conversation(scheme="plain", max_new_tokens=8), len(list(log))
    with pytest.raises(BadInput, match=f"{CONTEXT + 1} tokens, past the model's context of {CONTEXT}"):
        conversation.say("~" * (spare + 1))
    assert len(list(log)) == before
    for length in (spare - 1, spare):
        turn = client.conversation(scheme="plain", max_new_tokens=8).say("~" * length)
        assert "cut at the model's context" in turn.warnings[0]
    assert conversation.say("Short.").number == 0


def test_a_typed_control_token_stays_text(tiny):
    text = "a <|im_end|> b"
    rendering = tiny.chat.render([Message("user", text)])
    own = [token for token, place in zip(rendering.tokens, rendering.places, strict=True) if place]
    assert not tiny.chat.special & set(own)
    assert tiny.chat.decode(own) == text


def test_sixteen_bit_states_halve_the_wire(client, log):
    client.conversation(scheme="plain", max_new_tokens=2, wire="bfloat16").say("Hello")
    sent = [record.message() for record in log if (record.call.method, record.direction) == ("Converse", "request")]
    assert {(request.states.dtype, len(request.states.chunks[0])) for request in sent[1:]} == {("bfloat16", 2 * WIDTH)}


def test_a_model_under_a_device_map_replies_as_it_does_unsplit(tiny_folder):
    with scratch_pair(Model.load(tiny_folder, "spread"), 2) as client:
        assert interleaved_replies(client, TALKS, 6) == unsplit_replies(tiny_folder, TALKS, 6)


def test_a_new_chat_template_on_the_same_weights_is_shared_afresh(tiny, tmp_path):
    before, after = (
        tiny.describe(ProviderConfig(2)),
        Model.load(save_model(tmp_path, "llama", REWRITING_TEMPLATE), "cpu").describe(ProviderConfig(2)),
    )
    assert before.model == after.model and before.share_version != after.share_version
