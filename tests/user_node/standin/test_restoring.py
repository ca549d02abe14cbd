"""A reply gets back the values that it names, and nothing else in it changes."""

import hashlib
import inspect
import re
from datetime import date, timedelta
from importlib import import_module

import phonenumbers
import pytest
import wordfreq
from faker import Faker
from scopes import Chat

from splitveil.corpus import Corpus
from user_node.standin.core.generator import COINED
from user_node.standin.restore.arguments import NotRestored
from user_node.standin.text.frequencies import LANGUAGES
from user_node.standin.text.people import is_name
from user_node.standin.text.spelling import fold

MODULES = "calendar colorsys ftplib http ipaddress json.decoder pydoc_data.topics smtplib statistics uuid"


def test_no_word_of_any_language_that_is_read_could_be_coined():
    words = (fold(word) for language in LANGUAGES for word in wordfreq.iter_wordlist(language))
    assert not list(filter(COINED.fullmatch, words))
    sent = Chat().send("Dear Marta Okonjo").split()[1:]
    assert all(COINED.fullmatch(word) and not is_name(word) for word in sent)


@pytest.fixture(scope="module", params=["marked", "detected"])
def crowded(request):
    """It has hidden 5,000 values. The detected ones are found by a pattern, which spares the models' time."""
    fake = Faker()
    fake.seed_instance(1)
    first, last = date(2015, 1, 1), date(2025, 1, 1)
    kinds = (
        *(fake.name, fake.email, fake.phone_number, fake.credit_card_number, fake.street_address),
        *(fake.zipcode, fake.ipv4, fake.sha1, lambda: fake.numerify("%###"), lambda: fake.date_between(first, last)),
    )
    form = "<secret>{}</secret>" if request.param == "marked" else "«{}»"
    chat = Chat(base="marked", patterns=("(?<=«)[^»]+",))
    chat.sent = chat.send("\n".join("; ".join(form.format(kind()) for kind in kinds) for _ in range(500)))
    return chat


def texts_by_others():
    """These are Python's own modules and manual, and the shipped corpus."""
    sources = (inspect.getsource(import_module(name))[:30_000] for name in MODULES.split())
    fake = Faker()
    fake.seed_instance(2)
    fixtures = "\n".join(
        f'{{"name": "{fake.name()}", "since": "{fake.date()}", "due": {n}}}' for n in range(1100, 1400)
    )
    amounts = " ".join(f"The total is ${amount}." for amount in range(1000, 10_000, 7))
    cards = "Your card ending in 4242 or 1234 was charged. Try 10.0.0.1 or 192.168.1.10 on port 8080."
    return [*sources, "\n".join(Corpus.load().texts("assistant")), fixtures, amounts, cards]


@pytest.mark.slow
def test_a_reply_that_was_written_without_sight_of_the_request_is_unchanged(crowded):
    for text in texts_by_others():
        assert crowded.restore(text, size=20_000) == text
        assert crowded.call(path="notes.txt", content=text) == {"path": "notes.txt", "content": text}
    for number in range(1000, 10_000, 13):
        assert crowded.call(amount_cents=number) == {"amount_cents": number}


def test_among_thousands_of_values_a_quoted_row_comes_back_whole(crowded):
    real = crowded.history[0].marked.text.splitlines()
    for sent, row in list(zip(crowded.sent.splitlines(), real, strict=True))[::25]:
        assert crowded.restore(sent, size=7) == row


def test_a_phone_number_is_restored_whole_in_any_layout_or_by_its_named_end():
    chat = Chat()
    sent = phonenumbers.parse(chat.send("Call (415) 287-9034")[5:], "US")
    real, end = phonenumbers.parse("+14152879034"), str(sent.national_number)[-4:]
    for layout in (getattr(phonenumbers.PhoneNumberFormat, name) for name in ("E164", "INTERNATIONAL", "RFC3966")):
        written, meant = (phonenumbers.format_number(each, layout) for each in (sent, real))
        assert chat.call(to=written) == {"to": meant}
    assert chat.restore(f"The one ending in {end}, or ***-{end}.") == "The one ending in 9034, or ***-9034."
    assert chat.call(amount_cents=int(end), last4=end) == {"amount_cents": int(end), "last4": "9034"}
    assert chat.restore(f"The total is ${end}.") == f"The total is ${end}."


@pytest.mark.parametrize("real", ["+44 20 7946 0958", "020 7946 0958"])
def test_a_country_code_may_be_added_or_left_out(real):
    chat = Chat()
    national = re.sub(r"\D", "", chat.send(f"My phone is {real}"))[-10:]
    assert chat.call(a=f"+44{national}", b=f"0{national}") == {"a": "+442079460958", "b": "02079460958"}


def test_a_short_number_is_restored_where_it_is_quoted_and_otherwise_flagged_or_withheld():
    chat = Chat()
    pin = chat.send("My PIN is 4821").split()[-1]
    assert chat.restore(f"Your PIN is {pin}.") == "Your PIN is 4821." and chat.call(pin=pin) == {"pin": "4821"}
    assert chat.restore(f"Order {pin} screws.") == f"Order {pin} screws." and pin in chat.warnings[0]
    for arguments in {"amount_cents": int(pin)}, {"content": f"[door]\ncode = {pin}\n"}:
        with pytest.raises(NotRestored):
            chat.call(**arguments)


def test_the_short_parts_of_an_address_come_back_under_their_labels():
    chat = Chat()
    number, street, code = re.search(
        r"(\d+) (\w+) Avenue.* (\d+)", chat.send("Ship to 1420 Larch Avenue, Tacoma, WA 98402")
    ).groups()
    restored = chat.call(house_number=number, street=f"{street} Ave", zip=code)
    assert restored == {"house_number": "1420", "street": "Larch Ave", "zip": "98402"}


@pytest.mark.parametrize("form", ["{}", "<secret>{}</secret>"])
def test_the_domain_of_an_address_comes_back_alone(form):
    chat = Chat()
    mailbox, domain = chat.send(f"Mail {form.format('marta.okonjo@fernlea.org')}")[5:].split("@")
    assert chat.call(domain=domain, user=mailbox) == {"domain": "fernlea.org", "user": "marta.okonjo"}
    assert chat.restore(f"She is at {domain.partition('.')[0].title()}.") == "She is at Fernlea."
    assert chat.restore("Try user@example.com") == "Try user@example.com"


def test_a_name_that_is_read_out_of_an_address_is_the_real_one():
    chat = Chat()
    name = chat.send("Write to marta.okonjo@fastmail.com")[9:].partition("@")[0].replace(".", " ").title()
    assert chat.restore(f"Dear {name},") == "Dear Marta Okonjo,"


@pytest.mark.parametrize("real", [hashlib.sha1(b"a").hexdigest(), "3f2b8c1e-9d4a-4c7b-a1e5-7b6d2f90c3aa"])
def test_a_hash_comes_back_abbreviated_and_its_abbreviation_is_hidden(real):
    chat = Chat()
    sent = chat.send(f"The key is {real}").split()[-1]
    assert [chat.call(id=sent[:size])["id"] for size in (7, 8, 12)] == [real[:7], real[:8], real[:12]]
    assert chat.send(f"Is {real[:8]} it?") == f"Is {sent[:8]} it?"


def test_a_date_near_a_moved_one_is_changed_only_in_a_reply_that_shows_it_read_the_request():
    chat, seen = Chat(), date.today() - timedelta(400)
    name, moved = re.fullmatch(
        r"(.*) was admitted on (.*)\.", chat.send(f"Marta Okonjo was admitted on {seen}.")
    ).groups()
    later = date.fromisoformat(moved) + timedelta(9)
    assert chat.restore(f"Version 2 came out on {later}.") == f"Version 2 came out on {later}."
    assert chat.restore(f"{name} left on {later}.") == f"Marta Okonjo left on {seen + timedelta(9)}."


def test_a_misspelt_name_is_flagged():
    chat = Chat()
    misspelt = chat.send("Ask Ottoline")[4:-1] + "q"
    assert chat.restore(f"Ask {misspelt} now") == f"Ask {misspelt} now" and misspelt in chat.warnings[0]


@pytest.mark.parametrize(
    "garble", [lambda name: name[:3] + "m" + name[6:], lambda name: name[:-3] + "iv" + name[-3:-1]]
)
def test_a_name_that_is_garbled_by_several_letters_is_flagged(garble):
    chat = Chat()
    garbled = garble(max(chat.send("Marta Okonjo met Tobias Wrenfield").split(), key=len))
    assert chat.restore(f"It was {garbled}.") == f"It was {garbled}." and garbled in chat.warnings[0]
