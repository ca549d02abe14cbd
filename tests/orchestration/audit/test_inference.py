"""What a provider infers from stand-ins, for an upstream's record and for the split model's log."""

import json
import shutil

import openai
import pytest
from scripted_upstream import scripted_upstream

import splitveil_client
from orchestration.audit.inference.fake_spans import candidates
from orchestration.audit.inference.models import VARIABLE, AttackerModels
from orchestration.audit.inference.scoring import Hidden, Scope, SeenRequest, Trial
from orchestration.audit.run import run_audit
from orchestration.home import Home
from splitveil.errors import BadInput
from splitveil.progress import silent
from user_node.endpoint.serving import bind, serving
from user_node.settings import ConversationSettings

MODEL, TOKEN = "HuggingFaceTB/SmolLM2-135M-Instruct", "a-token-for-these-tests"
PEOPLE = ("Ottoline Quill", "Tobias Wrenfield", "Marta Okonjo", "Kwabena Sarpong")


def inference_of(home, model=None):
    result = run_audit(Home(home), "quick", silent, attacker_model=model).result
    (row,) = (row for row in result.schemes.values() if row.inference)
    assert not result.void
    return row, {attack.attack: attack for attack in row.inference.attacks}


def send(home, requests):
    """Each request is the name of its scope, and its text."""
    with (
        scripted_upstream() as server,
        splitveil_client.upstream(server.url, api_key="key", home=home) as upstream,
        serving(bind(0), upstream, ConversationSettings(policy={"base": "marked"}), TOKEN) as url,
        openai.OpenAI(base_url=url, api_key=TOKEN) as api,
    ):
        for scope, text in requests:
            api.chat.completions.create(model="echo", messages=[{"role": "user", "content": text}], user=scope)


def test_a_value_that_its_sentence_gives_away_is_guessed_though_it_never_crossed_the_wire(tmp_path):
    told = "My aunt moved to <secret>Madrid</secret>, the capital of Spain."
    send(tmp_path, [("a", told), ("b", "Please thank <secret>Ottoline Quill</secret> for the parcel.")])
    row, attacks = inference_of(tmp_path, MODEL)
    assert {each.value: each.guessed for each in row.inference.each_value} == {"Madrid": True, "Ottoline Quill": False}
    context = attacks["context"]
    assert (context.finding, context.control_passed, context.score.chance) == ("beats chance", True, 0)
    assert context.score.low < context.score.rate == 0.5 < context.score.high and row.inference.model == MODEL
    assert row.secrets.hits == 0 and row.proved
    assert "Madrid" not in json.dumps([each.model_dump() for each in attacks.values()])


def test_the_requests_of_a_scope_are_linked_by_their_stand_ins_alone(tmp_path):
    errands = ("Invite <secret>{}</secret> to lunch.", "Has <secret>{}</secret> paid?", "Wake <secret>{}</secret> up.")
    send(tmp_path, [(name[0], errand.format(name)) for errand in errands for name in PEOPLE])
    linking = inference_of(tmp_path)[1]["request-linking"]
    assert (linking.finding, linking.control_passed) == ("beats chance", True)
    assert linking.score.hits == linking.score.count == 8 and linking.score.chance < 0.25


def test_requests_with_nothing_in_common_are_linked_no_better_than_chance():
    scopes = [
        Scope([SeenRequest(turn * 8 + scope, (f"Is it word{turn}?",)) for turn in range(4)], []) for scope in range(8)
    ]
    linked = Trial(scopes).linked()
    assert linked.count == 24 and linked.low <= linked.chance


def test_a_log_is_read_by_the_provider_and_a_model_that_fails_its_control_proves_nothing(client, tiny_folder, tmp_path):
    for scheme in ("standin", "plain"):
        for name in PEOPLE:
            with client.conversation(scheme=scheme, policy="marked", max_new_tokens=2) as conversation:
                conversation.say(f"Ask <secret>{name}</secret> about Kubernetes.")
    row, attacks = inference_of(shutil.copytree(client.folder.parent, tmp_path / "home"), tiny_folder)
    assert [(each.value, each.seen_as_fake) for each in row.inference.each_value] == [(name, True) for name in PEOPLE]
    assert [(each.finding, each.control_passed) for each in attacks.values()] == [
        ("inconclusive", False),
        ("beats chance", True),
        ("not run", None),
    ]


def test_a_name_that_the_generator_could_not_have_drawn_is_not_taken_for_a_stand_in():
    text = "Ask Ottoline Wrenfield about error 403 in Kubernetes, or write to o.w@fastmail.com."
    assert [(text[each.start : each.end], each.looks_fake) for each in candidates(text)] == [
        (span, False) for span in ("Ottoline Wrenfield", "403", "Kubernetes", "o.w@fastmail.com")
    ]
    spotted = Trial([Scope([SeenRequest(0, (text,))], [Hidden("", "Bo Li", ("Ottoline Wrenfield",))])]).seen_as_fake([])
    assert (spotted.hits, spotted.count) == (0, 1)


@pytest.mark.slow
def test_the_largest_model_at_hand_is_picked_within_the_budget(tiny, monkeypatch):
    AttackerModels(MODEL, 0, "cpu")  # This downloads it.
    monkeypatch.delenv(VARIABLE)
    for most, picked in ((1.4e8, MODEL), (1e3, tiny.source)):
        models = AttackerModels(None, most, "cpu")
        models.offer(tiny)
        assert models.best().source == picked


def test_with_no_model_the_guess_is_not_run_and_a_wrong_name_is_refused(tmp_path):
    send(tmp_path, [("a", "Please thank <secret>Ottoline Quill</secret>.")])
    context = inference_of(tmp_path, "none")[1]["context"]
    assert (context.finding, context.score) == ("not run", None) and "turned off" in context.in_words
    with pytest.raises(BadInput, match="not a causal model's folder"):
        inference_of(tmp_path, str(tmp_path))
