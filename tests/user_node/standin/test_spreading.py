"""A value is hidden whole, and is hidden again only where it is meant."""

import re
from string import ascii_lowercase

import pytest
from faker import Faker
from scopes import Chat
from stdnum import iban, luhn


def test_a_number_that_shares_a_group_with_another_is_hidden_whole():
    for first in "4417 9920 3155", "<secret>4417 9920 3155</secret>":
        chat = Chat()
        chat.send(f"My account is {first}")
        stand_in = chat.send("The other account is 8800 9920 1234")[-14:].replace(" ", "")
        assert chat.another().send("cat export_880099201234.csv") == f"cat export_{stand_in}.csv"


@pytest.mark.parametrize(
    ("values", "is_valid"),
    [
        (["4532 0151 1283 0366", "4532 0151 7788 1205"], lambda sent: luhn.is_valid(sent.replace(" ", ""))),
        (["DE44 5001 0517 5407 3249 31", "DE12 5001 0517 0648 4898 90"], iban.is_valid),
    ],
)
def test_a_second_number_of_one_bank_is_as_valid_as_the_first(values, is_valid):
    chat = Chat()
    for value in values:
        sent = chat.send(f"Use {value}")[4:]
        assert is_valid(value) and is_valid(sent) and sent[:2] == value[:2] and chat.restore(sent) == value


@pytest.mark.parametrize(
    ("hidden", "harmless"),
    [
        ("Paul Okonjo and Paul Best came.", "Best wishes, and the best of luck."),
        ("Customer: Max Weber", "x = max(a, b)\nMAX_SIZE = getMaxSize()"),
        ("Customer: Mark Page", "Mark the page, or set mark_page = 1."),
        ("ADMIN_PASSWORD=admin", "from django.contrib import admin\nurlpatterns = [path('admin/', admin.site.urls)]"),
        ("POSTGRES_PASSWORD=postgres", "Start postgres with the image postgres:16"),
        ("My password is sunshine.", "We sat in the sunshine."),
        ("Call (415) 287-8080", "It listens on port 8080, with 8080 rows."),
        ("My PIN is 5432", "Connect to localhost:5432, which is port 5432."),
        ("Iris Chen wrote this.", "iris = load_iris()  # the iris dataset\nprint(iris.data)"),
        ("Customer: Daisy Okonjo", "a daisy grew; from flowers import daisy"),
        ("My PIN is 1234", "for i in range(1234): x = 1234 * rows[1234]\nseed(0, 1234)"),
        ("Author: Sarah Long", "int x = 1; Long y = 2; List<Long> all;"),
        ("Customer: June Okonjo", "It is due in June."),
        ("IBAN GB29 NWBK 6016 1331 9268 19", "Run it 2 times for the year 6016."),
        ("My PIN is 5432", "item,balance\nrent,5432\nfood,120"),
        ("I live at 7788 Walker St, Tacoma, WA 98402.", "Add 7788 to 98402, and sort [7788, 12]."),
    ],
)
def test_a_word_or_a_short_number_is_sent_where_it_means_something_else(hidden, harmless):
    chat = Chat()
    assert chat.send(hidden) != hidden
    assert chat.another().send(harmless) == harmless == chat.send(harmless + " ")[:-1]


@pytest.mark.parametrize(
    ("hidden", "later", "part"),
    [
        ("Paul Okonjo and Paul Best came.", "I think we should ask Best about it", "Best"),
        ("Customer: Max Weber", "cat /srv/weber/notes.txt", "weber"),
        ("ADMIN_PASSWORD=admin", "mysql -u root -p admin", "admin"),
        ("My password is sunshine.", "Is sunshine strong enough?", "sunshine"),
        ("Call (415) 287-8080", "the number ending in 8080", "8080"),
        ("Customer: Max Weber", "ls /home/max", "max"),
        ("Iris Chen wrote this.", "ask iris about it", "iris"),
        ("Iris Chen wrote this.", "Open the Iris file.", "Iris"),
        ("Iris Chen wrote this.", "ls /home/iris/notes", "iris"),
        ("My PIN is 5432", "door.unlock(5432)", "5432"),
        ("My PIN is 5432", "check('5432')", "5432"),
        ("My PIN is 5432", "<td>5432</td>", "5432"),
        ("My PIN is 5432", "Is 5432 too easy to guess?", "5432"),
        ("My PIN is 5432", "item,door\nrent,5432\nfood,120", "5432"),
        ("I live at 7788 Walker St, Tacoma, WA 98402.", "Do you deliver to zip 98402?", "98402"),
        ("I live at 7788 Walker St, Tacoma, WA 98402.", "leave it with the neighbour of no. 7788", "7788"),
    ],
)
def test_in_its_conversation_it_is_hidden_where_it_is_used_as_the_value(hidden, later, part):
    chat = Chat()
    chat.send(hidden)
    sent = chat.send(later)
    assert part not in sent and chat.restore(sent) == later


@pytest.mark.parametrize("verb", ["Call", "Email", "Invite", "Contact"])
def test_the_word_before_a_marked_name_is_not_taken_for_a_part_of_it(verb):
    assert Chat().send(f"{verb} <secret>Ottoline Quill</secret> today.").split()[::3] == [verb, "today."]


def test_values_that_differ_in_one_letter_or_digit_never_share_a_stand_in():
    rows = [f"{letter}@fernlea.org,5 Alder St Apt {number}" for number, letter in enumerate(ascii_lowercase, 1)]
    chat = Chat()
    sent = chat.send("\n".join(["email,address", *rows])).splitlines()[1:]
    assert [len(set(column)) for column in zip(*(row.split(",") for row in sent), strict=True)] == [26, 26]
    assert [chat.call(row=row)["row"] for row in sent] == rows


def test_thousands_of_phone_numbers_change_no_port():
    fake = Faker()
    fake.seed_instance(0)
    chat = Chat(base="marked", patterns=(r"\(\d{3}\) \d{3}-\d{4}",))
    chat.send("\n".join(fake.numerify("(415) %##-####") for _ in range(3600)))
    ports = " ".join(f"port {port}, or {port}." for port in range(1024, 10_000, 3))
    assert chat.another().send(ports) == ports == chat.send(ports + " ")[:-1]


def test_a_whole_value_is_hidden_in_every_conversation_and_spelling():
    chat = Chat()
    chat.send("Paul Best has the phone (415) 287-9034 and the password Otter42marsh")
    sent = chat.another().send("x = [getPaulBest(), a14152879034, 'xOtter42marshx']")
    assert not re.search("Paul|Best|2879034|Otter", sent)


def test_a_name_of_three_letters_is_hidden_in_another_conversation_where_it_has_its_capital():
    chat = Chat()
    name = chat.send("first_name: Uzo").split()[-1]
    assert chat.another().send("x = ['Uzo', uzo]") == f"x = ['{name}', uzo]" and name != "Uzo"


def test_a_marked_value_keeps_its_later_mentions_in_other_conversations():
    chat = Chat(base="marked")
    chat.send("I am <secret>Bill Quillfeather</secret>, with the card <secret>4417 9920 8080</secret>.")
    sent = chat.another().send("quillfeather has 99208080, which ends in 8080. Pay the bill on port 8080.")
    assert not re.search("quill|9920|in 8080", sent) and sent.endswith("Pay the bill on port 8080.")


def test_a_detected_values_stand_in_depends_on_the_scopes_key_and_the_value_alone():
    values = ["Marta Okonjo", "marta.okonjo@fernlea.org", "(415) 287-9034", "4532 0151 1283 0366", "10.20.30.41"]
    together = Chat().send("; ".join(values)).split("; ")
    assert [Chat().send(f"It is {value}")[6:] for value in values] == together
