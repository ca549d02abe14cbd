"""A real browser, and ways to read a report in it."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "the report's tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu"])


@contextmanager
def opened(browser, path, viewport=DESKTOP, **options):
    """The page must raise no error, break no rule of its policy, and ask for nothing but itself."""
    with browser.new_context(viewport=viewport, offline=True, **options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert not faults


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    page.locator("#list > details:not(:has(> table, > p))").first.wait_for(state="detached")


def fates_in_tables(page):
    unfold(page)
    read = "rows => rows.map((row) => [row.querySelector('span').innerText, row.querySelector('strong').innerText])"
    return {(value, fate == "Read") for value, fate in page.locator(".secrets tbody tr").evaluate_all(read)}


def fates_in_text(page):
    """Returns each marked stretch of what the user typed, and whether its label says that it was recovered."""
    unfold(page)
    marks = page.locator(".talk tr:has(th:text-is('You')) td:nth-of-type(1) span")
    read = "marks => marks.map((mark) => [mark.innerText, getComputedStyle(mark, '::after').content])"
    return {(text, label == '"read"') for text, label in marks.evaluate_all(read)}
