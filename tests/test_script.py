import json

import pytest

from orchestration.script import read_script
from orchestration.terminal import harmless
from splitveil.errors import BadInput


def read(tmp_path, text, name="script.yaml", **overrides):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_script(tmp_path / name, overrides)


def test_the_command_line_beats_a_conversation_which_beats_the_script(tmp_path):
    text = "scheme: plain\nconversations:\n- turns: [a]\n- {scheme: tag, turns: [b]}"
    assert [each.settings.scheme for each in read(tmp_path, text)] == ["plain", "tag"]
    assert {each.settings.scheme for each in read(tmp_path, text, scheme="standin")} == {"standin"}


def test_the_default_scheme_is_standin(tmp_path):
    assert read(tmp_path, "conversations:\n- turns: [a]")[0].settings.scheme == "standin"


def test_a_file_as_people_save_it_reads_as_written(tmp_path):
    text = "\ufeffconversations:\r\n\r\n- system:\r\n  watch: [007]\r\n  turns: [0123, no, 2026-01-02, 1.10]\r\n"
    ((settings, turns),) = read(tmp_path, text)
    assert (turns, settings.watch, settings.system) == (["0123", "no", "2026-01-02", "1.10"], ["007"], None)


def test_json_lines_take_turns_or_messages(tmp_path):
    messages = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    text = (
        json.dumps({"question_id": 1, "turns": ["a\u2028b"]}, ensure_ascii=False)
        + "\n\n"
        + json.dumps({"messages": messages})
    )
    first, second = read(tmp_path, text, "script.jsonl")
    assert (first.turns, second.turns, second.settings.system) == (["a\u2028b"], ["user", "user"], "system")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs `conversations`"),
        ("conversations: [", "not valid YAML"),
        ("conversations:\n- turns: [a]\n  wach: [a]", "line 3: .*unknown key"),
        ("conversations:\n- turns:\n  - a\n  - my <secret>hunter2", "line 4: .*never closed"),
        ("conversations:\n- turns:\n  - <secert>hunter2</secert>", "line 3: .*misspelt"),
        ("conversations:\n- turns:\n  - Note: hunter2", "line 3: .*in quotes"),
        ("conversations:\n- turns: [a]\n  turns: [b]", "line 3: .*twice"),
        ("conversations:\n- turns: ['']", "line 2: .*empty"),
        ("max_new_tokens: 0\nconversations:\n- turns: [a]", "line 1: max_new_tokens"),
        ("conversations: &a\n- *a", "line"),
        ("é".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_malformed_script_is_refused_without_quoting_it(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        read(tmp_path, text)
    assert "hunter2" not in str(refusal.value)


def test_control_characters_are_spelt_out_for_the_terminal():
    assert harmless("a\x1b[2J\tb\r\n\x9b") == "a\\x1b[2J\tb\n\\x9b"
