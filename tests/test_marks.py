import pytest

from splitveil.errors import BadInput
from user_node.marks import parse_marks


def secrets_of(message: str) -> list[str]:
    marked = parse_marks(message)
    return [marked.text[slice(*span)] for span in marked.secret]


def test_marks_are_removed_and_their_spans_kept() -> None:
    marked = parse_marks("🦊 <secret>Zoe\u0308</secret> is in <public>Lisbon</public>.")
    assert marked.text == "🦊 Zoe\u0308 is in Lisbon."
    assert [marked.text[slice(*span)] for span in marked.secret + marked.public] == ["Zoe\u0308", "Lisbon"]


def test_case_and_spaces_in_a_mark_do_not_matter() -> None:
    assert secrets_of("< SECRET >Ann</ Secret>") == ["Ann"]


def test_public_inside_a_secret_is_part_of_the_secret() -> None:
    message = "<secret>a <public>b</public> c</secret>"
    assert secrets_of(message) == ["a <public>b</public> c"]
    assert parse_marks(message).public == ()


def test_other_tags_are_text() -> None:
    assert parse_marks("<table><span>x</span></table> a < b").text == "<table><span>x</span></table> a < b"


def test_an_empty_mark_holds_no_secret() -> None:
    assert secrets_of("a<secret> </secret>b") == []


@pytest.mark.parametrize(
    "message",
    [
        "<secret>Quillfeather",
        "Quillfeather</secret>",
        "<secret>Quillfeather</public>",
        "<secret><secret>Quillfeather</secret></secret>",
        "<public><secret>Quillfeather</secret></public>",
        "<secert>Quillfeather</secert>",
        "secret>Quillfeather/secret>",
    ],
)
def test_a_broken_mark_is_refused_without_quoting_the_text(message: str) -> None:
    with pytest.raises(BadInput) as refusal:
        parse_marks(message)
    assert "Quillfeather" not in str(refusal.value)
