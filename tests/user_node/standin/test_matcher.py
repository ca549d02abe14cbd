"""The short cuts for a long history, and for a number's parts, change no result."""

from hypothesis import given
from hypothesis import strategies as st

from user_node.messages.spans import Span
from user_node.standin.core.index import WordIndex
from user_node.standin.kinds import Kind
from user_node.standin.text.matcher import Entry, PhraseMatcher

WORDS = [
    "Kate",
    "Nunez",
    "get",
    "s",
    "Núñez",
    "Bos",
    "2190",
    "4303",
    "21",
    "9",
    "K",
    "张伟",
    " ",
    ".",
    "\n",
    "-",
    "word ",
]
NAMES = [Entry(each, Kind.PERSON) for each in ("Kate Nunez", "Kate", "Nunez", "K. Nunez", "张伟", "Bos")]
CARD = Entry("219043032192190", Kind.NUMBER, "123456789012345", in_runs=True)
texts = st.lists(st.sampled_from(WORDS), max_size=40).map("".join)


def matcher_of(entries):
    matcher = PhraseMatcher()
    for entry in entries:
        matcher.add(entry)
    return matcher


@given(texts)
def test_an_index_leads_to_every_match(text):
    matcher, whole = matcher_of([*NAMES, CARD]), Span(0, len(text))
    starts = WordIndex(text, [whole]).starts(matcher.heads)[whole]
    assert matcher.scan_at(text, starts, len(text)) == matcher.scan(text, *whole, humps=True)[0]


@given(st.permutations([*NAMES, CARD, Entry("Kate", Kind.PLACE), Entry("Bos", Kind.URL, only=lambda *_: True)]), texts)
def test_absorbing_is_like_adding(entries, text):
    merged = matcher_of(entries[:3])
    merged.scan(text, 0, len(text))
    merged.absorb(matcher_of(entries[3:]))
    assert merged.scan(text, 0, len(text), humps=True) == matcher_of(entries).scan(text, 0, len(text), humps=True)


@given(
    st.lists(st.sampled_from(["2190", "4303", "21", "9", "2", " ", "-", "x"]), max_size=12).map("".join), st.booleans()
)
def test_a_numbers_runs_are_found_as_if_each_were_an_entry(text, more_to_come):
    runs = [slice(start, end) for start in range(15) for end in range(start + 6, 16)]
    one_by_one = matcher_of(Entry(CARD.source[run], Kind.NUMBER, CARD.target[run]) for run in runs)
    found, expected = (
        each.scan(text, 0, len(text), more_to_come=more_to_come) for each in (matcher_of([CARD]), one_by_one)
    )
    assert found == expected
