"""The playground, in headless Chromium."""

import json
import shutil
import subprocess
import sys

import pytest
from end_to_end.api import TIMEOUT_SECONDS
from end_to_end.processes import Server, environment, is_idle, wait_until
from playwright.sync_api import expect, sync_playwright

TOKEN = "a-token-for-this-test"
MARKUP = "<img src=x onerror=\"document.title='hacked'\"><b>é🌊</b>&amp;"


@pytest.fixture(scope="module")
def server(build, smol, tmp_path_factory):
    token_file = tmp_path_factory.mktemp("token") / "token"
    token_file.write_text(TOKEN)
    flags = ["--model", smol, "--served-model-name", "<i>smol</i>", "--token-file", token_file]
    with Server(
        build / "bin/lockstep", "serve", *flags, "--http", 0, "--max-model-len", 2048
    ) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        )


@pytest.fixture
def page(browser, server):
    """With the token typed in. It must raise no error, and ask no other server for anything."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: server.root_url in sent.url or faults.append(sent.url))
        page.goto(server.root_url)
        expect(page.get_by_label("needs its token")).to_be_focused()
        page.keyboard.type(TOKEN)
        page.keyboard.press("Tab")
        expect(page.locator("#model")).to_contain_text("<i>smol</i>")
        yield page
    assert faults == []


def run(page, status="Complete", kind=None, constraint=None):
    if kind is not None:
        page.locator("#kind").select_option(kind)
        page.get_by_label("The constraint's text").fill(constraint)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#run")).to_have_text("Run")
    assert page.locator("#status").text_content().startswith(status), page.locator(
        "#error"
    ).text_content()
    return page.locator("#answer").text_content()


def test_each_example_runs(page):
    assert list(json.loads(run(page))) == ["quantity", "product", "city", "urgent"]
    for name in page.locator("#example option").all_text_contents()[1:-1]:
        page.get_by_label("Example").select_option(name)
        assert run(page)
    page.get_by_label("Example").select_option("Free text")
    page.get_by_label("Max tokens").fill("3")
    assert run(page, "Cut short")


@pytest.mark.parametrize(
    ("kind", "constraint", "line"),
    [
        ("json", '{\n "type": "object",\n "a" 1\n}', 3),
        ("json", '{"properties": {\n"a": {},\n"a/b": {"anyOf": [\n{},\n{\n"type": "strng"}]}}}', 6),
        ("grammar", 'start: "a"\n  | missing', 2),
    ],
)
def test_an_error_is_shown_at_its_line(page, kind, constraint, line):
    assert run(page, "Failed", kind, constraint) == ""
    assert page.locator("#lines .faulty").all_text_contents() == [str(line)]
    assert f"line {line}" in page.get_by_role("alert").text_content()


def test_markup_in_the_answer_stays_text_and_each_token_has_its_alternatives(page):
    assert run(page, kind="choice", constraint=MARKUP) == MARKUP
    assert (page.locator("img, b, i").count(), page.title()) == (0, "Lockstep playground")
    tooltip = page.get_by_role("tooltip")
    page.locator("#answer > span").first.hover()
    expect(tooltip).to_contain_text('"<')
    page.mouse.move(0, 0)
    expect(tooltip).to_be_hidden()
    page.locator("#answer").press("End")
    expect(tooltip).to_contain_text(";")
    shades = page.locator("#answer > span").evaluate_all(
        "all => all.map(each => getComputedStyle(each).backgroundColor)"
    )
    assert len(set(shades)) > 1


def test_the_receipt_and_both_snippets_give_the_same_answer(page, lockstep, smol):
    page.get_by_label("Prompt").fill('It\'s $HOME, "`true`" or \\n 🌊?')
    text = run(page, kind="regex", constraint=r"'[a-z]{3}\d'")
    digest = page.locator("#digest").text_content()
    with page.expect_download() as download:
        page.get_by_text("Download receipt").press("Enter")
    assert digest in lockstep("verify", "--model", smol, download.value.path()).stdout

    def run_snippet(button, *command):
        page.get_by_text(button).press("Enter")
        expect(page.locator("#copied")).to_have_text("Copied.")
        code = page.locator("#snippet").text_content()
        assert (TOKEN in code, page.evaluate("navigator.clipboard.readText()")) == (False, code)
        variables = environment(LOCKSTEP_TOKEN=TOKEN, no_proxy="*")
        return subprocess.check_output(
            [*command, code], env=variables, text=True, timeout=TIMEOUT_SECONDS
        )

    assert json.loads(run_snippet("Copy as curl", "sh", "-c"))["choices"][0]["digest"] == digest
    assert run_snippet("Copy as Python", sys.executable, "-c") == text + "\n"


def test_escape_stops_the_model(page, server):
    page.locator("#kind").select_option("regex")
    page.get_by_label("The constraint's text").fill("(a ){1900}")
    page.get_by_label("Max tokens").fill("")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Writing")
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_have_text("Stopped")
    wait_until(lambda: is_idle(server.metrics()))


def test_it_fits_a_phone_and_follows_the_colour_scheme(page):
    run(page, kind="choice", constraint="x" * 60)
    colours = set()
    for width, scheme in [(1280, "light"), (320, "dark")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
