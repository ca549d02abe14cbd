"""The report is read in a real browser, in each state that an audit can be in."""

import json
import re
from contextlib import ExitStack

import pytest
from audits import (
    STAND_INS,
    TALKS,
    audit_of,
    demo,
    everything,
    fifteen,
    inference,
    nothing,
    row,
    scored_row,
    sealed,
    sealed_log,
    standin,
)
from pages import PHONE, fates_in_tables, fates_in_text, opened, unfold
from paths import SAMPLES
from playwright.sync_api import expect

from orchestration.audit.conclusion import conclude
from orchestration.audit.findings import Kind
from orchestration.audit.gate import gate_failures
from orchestration.audit.report.page import render
from orchestration.audit.report.redaction import redacted
from orchestration.audit.report.terminal import show_audit
from orchestration.audit.result import AuditResult, Control, Reconstruction

FAILED = Control(control="a plain split at layer 4 is read", passed=False, needs=0.9, hits=3, count=96)
UNTRIED = {"imitation": "own is not built in; give audit its --plugin"}
READING = Reconstruction(call=1, client="a", attack="matching", text="Hello", exact=True, hits=9, count=9)
STATES = {
    "leaks": (lambda: audit_of(row("tag")), "Send nothing private under tag.", "3 of 3 (29–100%)"),
    "not beaten": (lambda: audit_of(row("noise", {"imitation": nothing})), "for research only", "nothing proves"),
    "proved": (
        lambda: audit_of(sealed(), sealed=sealed_log(simulation=False)),
        "Use sealed for hiding whole conversations. No leak was found",
        "has had no outside review",
    ),
    "inconclusive": (
        lambda: audit_of(row("noise", {"inverter": nothing}, not_run=UNTRIED)),
        "Do not rely on noise",
        "the imitation attack did not run: own is not built in",
    ),
    "void": (
        lambda: audit_of(standin(), controls=[FAILED], void=[Kind.CONTROL_FAILED(control=FAILED.control)]),
        "Do not rely on standin",
        "This audit is void: the control that a plain split at layer 4 is read failed.",
    ),
    "upstream": (
        lambda: audit_of(standin(upstream=True, speed=None, inference=inference(control_passed=False)), controls=[]),
        "Use standin for hiding values that you mark or it detects. The rest of the text is readable.",
        "A control failed, so the provider may be able to guess a value",
    ),
    "15 schemes": (fifteen, "Send nothing private under plain, tag, sgt", "Use sealed for hiding whole"),
    "a log alone": (
        lambda: audit_of(reconstructions=[READING]),
        "covers 1 conversation in the log",
        "The attacks read 1 exactly",
    ),
    "redacted": (lambda: redacted(demo()), "Use standin for hiding values", "The provider read 3 secrets"),
    "nothing at all": (audit_of, "There was nothing to score", "shows no scheme to be safe"),
}


@pytest.fixture
def view(browser, tmp_path):
    def show(audit, **options):
        (path := tmp_path / "report.html").write_text(render(*audit))
        return pages.enter_context(opened(browser, path, **options))

    with ExitStack() as pages:
        yield show


def words(text):
    return " ".join(text.casefold().split())


def names(page):
    return page.locator("#list summary strong").all_inner_texts()


@pytest.mark.parametrize("state", STATES)
def test_each_state_is_told_on_the_first_screen_and_in_the_terminal_and_fits_a_phone(view, capsys, state):
    make, advice, evidence = STATES[state]
    page = view(audit := make())
    show_audit(audit.result)
    terminal = words(capsys.readouterr().out)
    for told in advice, evidence:
        expect(page.locator("#summary").get_by_text(told).first).to_be_in_viewport()
    said = "#advice li > span:last-child, #summary .alarm, .fit > *, .figure :is(a, small), #overview .caution"
    for text in page.locator(said).all_inner_texts():
        assert words(text).lstrip("✓✕? ") in terminal
    assert "proved" not in page.locator("#summary").inner_text().lower()
    assert page.locator("#overview tbody").count() == len(audit.result.schemes)
    targets = page.locator("a").evaluate_all("links => links.map((link) => !!document.querySelector(link.hash))")
    assert targets and all(targets)
    assert page.locator("img").evaluate_all("all => all.every((each) => each.naturalWidth)")

    page.set_viewport_size(PHONE)
    unfold(page)
    cut = "all => all.filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.outerHTML)"
    assert page.locator("main :is(td, th, p, li, img, select, input)").evaluate_all(cut) == []
    assert not re.search(r"\bNone%|\bnan\b|undefined|\bnull\b", page.locator("main").inner_text())


def test_the_demos_four_schemes_are_told_apart_without_scrolling(view):
    page = view(demo())
    for fit in page.locator("#overview .fit strong").all():
        expect(fit).to_be_in_viewport(ratio=1)
    assert page.locator("#overview tbody th a").all_inner_texts() == ["sealed", "standin", "plain", "tag"]
    kept = page.locator("#row-1").inner_text()
    assert "Swaps names" in kept and "0 of 3 (0–71%)" in kept and "100% (90–100%)" in kept
    assert "No measurable difference\nloss +0.03 nats (-0.08 to +0.14)" in kept
    assert "leaks" not in page.locator("#summary").inner_text()
    page.locator("#summary").get_by_text("1 attack ran, and 1 did not run").click()
    expect(page.locator("#attacks-2").get_by_text("nearest: it reads embeddings")).to_be_visible()


def test_a_void_audit_gives_no_figure_on_the_first_screen_and_plots_nothing(view):
    page = view(audit_of(standin(), void=["2 turns in the ledger are missing from the log"]))
    assert "%" not in page.locator("#overview").inner_text() and not page.locator("img, .yes").count()
    assert "The audit is void" in page.locator("#list").inner_text()


def test_a_secret_is_shown_as_its_entry_says_though_the_best_attack_missed_it(view):
    audit = demo()
    tag, page = audit.result.schemes["tag"], view(audit)
    assert tag.prompt_tokens.attack == "imitation" and tag.each_secret[-1].by == ["echo"]
    for label, result in audit.result.schemes.items():
        page.get_by_label("Scheme").select_option(label=label)
        stored = {(each.value, each.recovered) for each in result.each_secret}
        assert (("Marta Okonjo", False) in stored) is (label == "standin")
        assert fates_in_tables(page) == fates_in_text(page) == stored
    page.get_by_label("Scheme").select_option(label="tag")
    unfold(page)
    server = page.locator("#list details", has_text="kq7Zr2Xw9LmT4vB")
    assert server.locator(".secrets td").all_inner_texts() == ["None", "Read", "echo"]
    assert server.locator(".talk .recovered").all_inner_texts() == ["kq7Zr2Xw9LmT4vB"] * 3


def test_a_secret_that_is_read_only_in_part_or_within_another_has_one_fate_each(view):
    talks = {"a": "Ask <secret>Tobias Wrenfield</secret>, or <secret>Ada Byron</secret>, about it."}
    page = view(audit_of(row("tag", {"imitation": lambda word: word not in ("Tobias", "Ada")}, talks, watch=["Byron"])))
    assert fates_in_tables(page) == {("Tobias Wrenfield", False), ("Ada Byron", False), ("Byron", True)}
    assert fates_in_text(page) == {("Tobias Wrenfield", False), ("Ada", False), ("Byron", True)}


def test_a_secret_that_is_counted_once_is_listed_in_each_conversation(view):
    audit = audit_of(standin(talks={"first": TALKS["clinic"], "again": TALKS["clinic"]}))
    unfold(page := view(audit))
    assert audit.result.schemes["standin"].secrets.count == 1
    assert page.locator(".secrets .fake").all_inner_texts() == ["Henry Aldous"] * 2


def test_whole_messages_count_those_that_any_attack_read(view):
    halves = {"imitation": lambda word: word != "billed", "echo": lambda word: word != "posted"}
    unfold(page := view(audit_of(row("tag", halves, {"a": "It was billed", "b": "It was posted"}))))
    best, together, _ = page.locator("#schemes tr", has_text="Whole messages").locator("td").all_inner_texts()
    assert best.startswith("50% (") and "All together read 100% (" in together


def test_a_conversation_shows_what_was_typed_sent_and_read_side_by_side(view):
    page = view(audit_of(standin(talks={"clinic": TALKS["clinic"]}, inference=inference(guessed=True))))
    cells = page.locator(".talk tbody tr").first.locator("td").all()
    assert [cell.locator("span").inner_text() for cell in cells] == ["Tobias Wrenfield", *["Henry Aldous"] * 2]
    assert [cell.locator("span").get_attribute("class") for cell in cells] == ["kept guessed", "fake", "fake"]
    assert len({cell.bounding_box()["y"] for cell in cells}) == 1
    assert "guessed from the words around it" in page.locator(".secrets").inner_text()
    assert "Beats chance" in page.locator("#inference").inner_text()
    assert "context does not give away" in page.locator("#advice").inner_text()


def test_each_attack_is_plotted_with_its_interval_beside_the_blind_guess_and_the_best_is_named(view):
    audit = audit_of(row("tag", {"weak": lambda word: len(word) > 5, "imitation": everything}))
    attacks, result = view(audit).locator("#attacks details"), audit.result.schemes["tag"]
    assert "The best attack is imitation" in attacks.locator("summary").inner_text()
    weak = attacks.locator("tbody tr").nth(2).locator("svg").first
    drawn = [weak.locator(".interval").get_attribute(end) for end in ("x1", "x2")]
    assert drawn == [f"{each:.1%}" for each in result.intervals["weak"]["prompt_tokens"]]
    assert weak.locator("circle").get_attribute("cx") == f"{result.attacks['weak']['prompt_tokens']:.1%}"
    assert weak.locator(".blind").get_attribute("x1") == "0.0%"


def test_five_thousand_conversations_are_searched_and_filtered_a_page_at_a_time(view):
    result, comparisons = demo()
    many = [comparisons[number % 12]._replace(name=f"talk {number}.") for number in range(5000)]
    page = view((result, many))
    shown = page.get_by_role("status")
    expect(shown).to_have_text("Showing 1–20 of 5,000 conversations.")
    assert page.locator("*").count() < 2500
    page.get_by_role("button", name="Next").click()
    expect(shown).to_have_text("Showing 21–40 of 5,000 conversations.")
    page.get_by_label("Search").fill("TALK 4999.")
    assert names(page) == ["talk 4999."]
    page.get_by_label("Search").fill("henry aldous")  # This was only ever sent.
    expect(shown).to_contain_text("417 that match")
    page.get_by_label("Fate").select_option("recovered")
    expect(shown).to_contain_text("Showing 0 that match, of 5,000 conversations.")
    page.locator("#row-3").get_by_text("3 conversations").click()
    assert set(page.locator("#list summary > span:first-of-type").all_inner_texts()) == {" under tag "}
    page.get_by_label("Fate").select_option("kept")
    assert not names(page)


def test_it_works_by_keyboard_and_explains_its_terms_in_place(view):
    page = view(demo(), timezone_id="Asia/Tokyo", locale="en-GB")
    assert page.locator("#summary time").inner_text() == "15 Jan 2027, 17:00"
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Summary")).to_be_focused()
    page.get_by_role("button", name="Other text read").press("Enter")
    expect(page.locator("#term-text")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    expect(page.locator("#term-text")).to_be_hidden()
    for key in "j", "j", "j", "k", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#list details").nth(1).locator(".talk")).to_be_visible()
    page.keyboard.type("/kq7")
    assert names(page) == ["server"] * 4
    page.locator("#overview").get_by_role("link", name="tag", exact=True).press("Enter")
    expect(page.locator("#scheme-3 table").first).to_be_in_viewport()


def test_dark_mode_follows_the_system_and_the_button_and_paper_stays_light(view):
    page = view(demo(), color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark := "rgb(20, 24, 29)")
    page.get_by_role("button", name="Dark").click()
    expect(page.locator("body")).not_to_have_css("background-color", dark)
    page.get_by_role("button", name="Dark").click()
    page.emulate_media(media="print")
    expect(page.locator("body")).not_to_have_css("background-color", dark)


@pytest.mark.parametrize("media", [{"media": "print"}, {"forced_colors": "active"}], ids=str)
def test_no_marking_rests_on_colour_alone(view, media):
    unfold(page := view(demo()))
    page.emulate_media(**media)
    look = "mark => [getComputedStyle(mark).borderStyle, getComputedStyle(mark, '::after').content]"
    looks = [page.locator(f".talk .{name}").first.evaluate(look) for name in ("recovered", "kept", "fake")]
    assert looks == [["solid", '"read"'], ["dashed", '"not read"'], ["dotted", '"fake"']]
    expect(page.locator(".talk s").first).to_have_css("text-decoration-line", "line-through")


def test_printing_unfolds_what_is_folded(view):
    page = view(demo())
    page.evaluate("addEventListener('beforeprint', () => (printed = document.querySelectorAll('[open] .talk').length))")
    page.pdf()
    assert page.evaluate("printed") == 12


@pytest.mark.parametrize("make", [demo, lambda: redacted(demo()), STATES["void"][0], STATES["upstream"][0], fifteen])
def test_each_figure_on_the_first_screen_leads_to_the_line_that_gives_it(view, make):
    page = view(make())
    figures = page.locator("#overview .figure a").all()
    assert len(figures) >= 5
    for link in figures[:24]:
        link.click()
        expect(target := page.locator(":target")).to_be_in_viewport()
        assert words(link.inner_text()) in words(target.inner_text())


def test_secrets_and_detected_values_are_counted_alike_wherever_they_show(view):
    """Each attack reads another value, so that the best attack's count is not the row's."""
    talks = {
        "a": "Marta Okonjo has <secret>kq7Zr2Xw9LmT4vB</secret> and <secret>b4Tt9Ppw2</secret>, says marta okonjo."
    }
    attacks = {"imitation": lambda word: word != "b4Tt9Ppw2", "echo": lambda word: word == "b4Tt9Ppw2"}
    unfold(page := view(audit_of(standin(talks=talks, attacks=attacks))))
    counts = ["1 of 2", "1 of 1"]
    places = "#overview [data-title='Values read'] a", ".together td:nth-last-child(-n+2)", "#list summary .tag"
    for place in *places, ":is(#secrets-0, #hidden_values-0) [data-title='Read']":
        assert [text[:6] for text in page.locator(place).all_inner_texts()] == counts


@pytest.mark.parametrize(
    ("secret", "misread", "shown"),
    [
        ("Tobias Wren Field", {"Field": "Newman"}, "10 of its 15"),
        ("4417 9920 3158 0042", {"9920": "9071", "3158": "7777", "0042": "0042"}, "9 of its 16"),
    ],
)
def test_a_value_that_is_partly_read_says_how_much_beside_chance(view, secret, misread, shown):
    talks = {"a": f"It is <secret>{secret}</secret> now.", "b": "And <secret>5555 1234</secret> too."}
    reads = {"imitation": lambda word: (misread | {"5555": "5890", "1234": "7777"}).get(word, True)}
    unfold(page := view(audit_of(row("noise", reads, talks))))
    assert "read a part of 1 secret" in page.locator("#summary").inner_text()
    partly, missed = page.locator(".secrets [data-title='Fate']").all_inner_texts()
    assert partly.startswith("Partly read") and shown in partly and "where chance gives 1." in partly
    assert missed.startswith("Not read") and "1 of its 8" in missed
    page.get_by_label("Fate").select_option("partly")
    assert names(page) == ["a"]


def test_what_another_row_gave_away_is_shown_apart_with_its_source(view):
    audit = conclude(AuditResult.empty("quick"), [scored_row("plain"), scored_row("standin", stand_ins=STAND_INS)])
    page = view(audit)
    assert "Use standin for hiding values that you mark or it detects" in page.locator("#advice").inner_text()
    assert (
        "3 secrets and 1 detected value, because the same text went under plain" in page.locator("#row-0").inner_text()
    )
    page.get_by_label("Scheme").select_option(label="standin")
    assert "Not read" in (fate := page.locator(".secrets td").nth(1).inner_text()) and "Also read, because" in fate


def test_back_restores_the_filters_and_the_list_together(view, tmp_path):
    page = view(demo())
    page.get_by_label("Search").fill("tobias")
    page.locator("#row-3").get_by_text("3 conversations").click()
    assert names(page) == ["billing", "clinic", "server"] and page.get_by_label("Search").input_value() == ""
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("tobias")
    assert names(page) == ["clinic"] * 4 and page.get_by_label("Scheme").input_value() == ""
    page.get_by_label("Scheme").select_option(label="tag")
    page.get_by_role("link", name="Terms").click()
    page.goto("about:blank")
    page.go_back()
    assert names(page) == ["clinic"] and page.get_by_label("Scheme").input_value() == "3"


def test_a_search_takes_words_in_any_order_marks_them_and_is_named_in_print(view):
    page = view(demo())
    page.get_by_label("Search").fill("PAIN  patient 40 (")
    assert not names(page)
    page.get_by_label("Search").fill("PAIN  patient 40")
    page.get_by_label("Scheme").select_option(label="plain")
    assert names(page) == ["clinic"] and set(page.locator(".talk mark").all_inner_texts()) == {"patient", "40", "pain"}
    page.emulate_media(media="print")
    expect(page.get_by_text("Filtered by: “PAIN patient 40”; plain.")).to_be_visible()


def test_controls_has_those_of_sealed_and_of_inference_and_our_own_words_are_explained(view):
    page = view(audit_of(sealed(), standin(inference=inference(control_passed=False)), sealed=sealed_log(True)))
    controls = page.locator("#controls").inner_text()
    assert "Masks: passed" in controls and "context: its control failed" in controls
    for term in "dealer", "home":
        page.locator("#advice").get_by_role("button", name=term).click()
        expect(page.locator(f"#term-{term}")).to_be_visible()
        page.keyboard.press("Escape")
    page.get_by_label("Scheme").select_option(label="sealed")
    sent = page.locator(".talk [data-title='What was sent, as shares']").first.inner_text()
    assert "random numbers" in sent and "Marta" not in sent and "Shares" in page.locator("#terms").inner_text()


def test_the_users_text_stays_text_wherever_it_is_shown(view):
    markup = "</script><img src=x onerror=alert(1)><!--<script>{{7*7}}$x^$(1 <b>)\u202e"
    talks = {markup: f"{markup} <secret>{markup}9</secret>"}
    rows = [row("noise", talks=talks, settings={"note": each}, about=markup, readable=[markup]) for each in (markup, 1)]
    unscored = [Reconstruction(call=1, client=markup, attack="matching", text=markup)]
    unfold(page := view(audit_of(*rows, notes=[markup], reconstructions=unscored)))
    for section in "summary", "list", "schemes", "unscored":
        assert markup.replace("\u202e", "\\u202e") in page.locator(f"#{section}").inner_text()
    assert not page.locator("b, img:not(figure > img)").count() and "\u202e" not in page.content()


def test_a_file_from_before_rows_had_settings_opens_whole_is_gated_as_before_and_is_shown(view):
    stored = json.loads((SAMPLES / "audit-1.json").read_text())
    result = AuditResult.model_validate(stored)
    assert result.to_dict() == stored
    assert [bool(gate_failures(result, [("secrets", limit)], ["standin"])) for limit in (0.5, 0.7)] == [True, False]
    assert "Send nothing private under plain, tag." in view((result, [])).locator("#advice").inner_text()
