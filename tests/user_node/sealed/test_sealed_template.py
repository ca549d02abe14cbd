"""Under sealed, a chat template may lay the user's text out, and may not look at it."""

from copy import copy

import pytest

from splitveil.errors import BadInput
from splitveil.model.chat import ChatFormat, Message, ToolUse
from user_node.sealed.template import check_template

MESSAGES = [
    Message("system", 'Be "brief".'),
    Message("user", " My PIN is 3160, für Zoë.\n"),
    Message("assistant", "<think>\nIt is 3160.\n</think>\n\nNoted."),
    Message("user", "Send it."),
    Message("assistant", ""),
    Message("tool", '{"ok": true}'),
]
CALL = {"name": "send", "arguments": {"pin": 3160, "id": "x9", "type": "bank", "to": 'Zoë "Z"', "all": [True, None]}}
SCHEMA = {"name": "send", "description": "Sends\nit.", "parameters": {"type": "object", "required": ["pin"]}}
TOOLS = ToolUse(
    [{"type": "function", "function": SCHEMA}],
    {4: {"tool_calls": [{"id": "call00001", "type": "function", "function": CALL}]}, 5: {"tool_call_id": "call00001"}},
)
CALLS = "{% for c in m.tool_calls or [] %}"


def check(tiny, each, before=""):
    tokenizer = copy(tiny.chat.tokenizer)
    tokenizer.chat_template = before + "{% for m in messages %}{{ m.role }}: " + each + "\n{% endfor %}"
    check_template(ChatFormat(tokenizer), MESSAGES, TOOLS)


@pytest.mark.parametrize(
    ("each", "before"),
    [
        ("{{ m.content }}", ""),
        ("{{ m.content | trim + '.' }}", "{% if messages[0].role != 'system' %}Be helpful.{% endif %}"),
        ("{{ m.content.split('</think>')[-1].lstrip('\\n') }}", ""),
        ("{% if m.content %}{{ m.content | tojson }}{% endif %}", "{{ tools | tojson(indent=4) }}"),
        (CALLS + '"{{ c.function.name }}" {{ c.id | length }} {{ c.function | tojson }}{% endfor %}', ""),
        (CALLS + "{{ c.function.arguments | tojson(ensure_ascii=True) }}{% endfor %}", ""),
    ],
)
def test_the_layouts_of_real_templates_pass(tiny, each, before):
    assert check(tiny, each, before) is None


@pytest.mark.parametrize(
    ("each", "before"),
    [
        ("{{ m.content }}{% if '316' in m.content %} and so on{% endif %}", ""),
        ("{{ m.content }}{{ '.' * (m.content | length) }}", ""),
        ("{{ m.content }}", "{{ '4444' if 'ë' in messages[1].content else '1234' }}"),
        ("{{ m.content if m.role == 'user' or 'Noted' not in m.content }}", ""),
        ("{{ m.content * 16 }}", ""),
        (CALLS + "{{ 'x' * (c.function.arguments.pin | int // 1000) }}{% endfor %}", ""),
        (CALLS + "{{ 'long' if c.function.arguments.id == 'x9' }}{% endfor %}", ""),
        (CALLS + "{{ 'long' if c.function.arguments.type == 'bank' }}{% endfor %}", ""),
        ("{{ m.content }}", "{{ 'long' if 'Sends' in tools[0].function.description }}"),
    ],
)
def test_a_template_that_looks_at_the_text_is_refused(tiny, each, before):
    with pytest.raises(BadInput, match="depends on what a message says"):
        check(tiny, each, before)
