"""A week's review in a browser."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from neotaxa import Model

from desks import tickets
from models import picture

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
HOSTILE = "<img src=x onerror=alert(1)></option>\"'"

pytestmark = pytest.mark.skipif(not BROWSER, reason="no Chromium is installed")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield (chromium := playwright.chromium.launch(executable_path=BROWSER))
        chromium.close()


@pytest.fixture
def page(browser):
    """In a narrow window. No script may fail, no dialog open, and nothing come from elsewhere."""
    with browser.new_context(viewport={"width": 380, "height": 800}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert faults == []


def press(page, button, says, within="main"):
    page.locator(within).get_by_role("button", name=button).first.press("Enter")
    expect(page.locator("#message")).to_contain_text(says)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def visit(page, link):
    page.get_by_role("link", name=link, exact=True).first.click()
    page.wait_for_load_state()


def test_a_weeks_review_of_texts(page, client, model, tmp_path):
    week = tickets(range(4), 2, 60)
    week.loc[0, "text"] += HOSTILE
    week.to_csv(tmp_path / "week.csv", index=False)
    page.goto(client.link)
    expect(page.get_by_text("None is left to look at")).to_be_visible()
    visit(page, "Data")
    page.get_by_label("File").set_input_files(tmp_path / "week.csv")
    press(page, "Upload", "Took 240 rows from week.csv. 1 new class.")

    page.get_by_label("Name", exact=True).first.fill(HOSTILE)
    press(page, "Name it", "Named")
    visit(page, "Label 30 rows")
    page.locator(".questions li").first.focus()
    for key in ("1", "1", "ArrowDown", "3", *"fee", "Enter", "1", "ArrowUp", "0", "s"):
        page.keyboard.press(key)
    expect(page.locator("#message")).to_contain_text("Labelled 3 rows. 1 new class.")

    visit(page, "Classes")
    visit(page, HOSTILE)
    expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
    for box in page.locator("[data-row]").all()[:2]:
        box.press("Space")
    page.get_by_label("Class for the selected rows").fill("topic 0")
    press(page, "Move the selected rows", "Labelled 2 rows")
    press(page, "Split into", "Split")
    page.get_by_label("Class to merge into").fill("topic 1")
    press(page, "Merge into it", "Merged")
    press(page, "Discard as noise", "Discarded")
    press(page, "Undo", "Undone: discard topic 1", "header")
    assert model.classes().name.tolist()[:4] == ["topic 0", "topic 1", "topic 2", "fee"]

    visit(page, "Rows")
    page.get_by_label("Search all rows").fill("ONERROR")
    page.keyboard.press("Enter")
    expect(page.locator(".rows label")).to_have_text([week.text[0]])
    model.rename(0, "elsewhere")
    page.get_by_label("All on this page").check()
    page.get_by_label("Class for the selected rows").fill("fee")
    press(page, "Move the selected rows", "The model has changed")

    visit(page, "Data")
    page.get_by_label("A text").fill(week.text[week.topic == "topic 2"].iloc[-1])
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("topic 2")
    with page.expect_download() as started:
        page.get_by_role("link", name="Download all rows").click()
    assert len(pd.read_csv(started.value.path())) == len(model.rows()) == 75 + 75 + 240


def test_a_weeks_review_of_images(page, serve, vision, tmp_path):
    colours = {"red": (220, 0, 0), "green": (0, 220, 0), "blue": (0, 0, 220), "white": (220,) * 3}
    for n in range(200):
        part, name = ("week", [*colours][n % 4]) if n < 120 else ("first", [*colours][n % 3])
        (folder := tmp_path / part / name).mkdir(parents=True, exist_ok=True)
        picture(n, colours[name]).save(folder / f"{n}.png")
    model = Model.create(tmp_path / "m", tmp_path / "first", encoder=vision, device="cpu")
    page.goto(serve(model.folder).link)
    visit(page, "Upload a file")
    page.get_by_label("File").set_input_files(tmp_path / "m/current.json")
    press(page, "Upload", "Nothing was changed; mend the file")
    page.get_by_label("File").set_input_files(
        shutil.make_archive(tmp_path / "week", "zip", tmp_path / "week")
    )
    press(page, "Upload", "Took 120 rows from week.zip. 1 new class.")
    expect(page.locator("article img").first).to_have_js_property("naturalWidth", 96)
    page.get_by_label("Name", exact=True).first.fill("white")
    press(page, "Name it", "Named")

    visit(page, "Classes")
    visit(page, "white")
    visit(page, "Doubtful")
    page.locator("[data-row]").first.check()
    page.get_by_label("Class for the selected rows").fill("red")
    press(page, "Move the selected rows", "Labelled 1 row")
    visit(page, "History")
    press(page, "Go back to it", "Now at snapshot 3")
    visit(page, "Data")
    page.get_by_label("An image").set_input_files(tmp_path / "week/white/3.png")
    page.get_by_role("button", name="Classify").click()
    expect(page.locator("#answer")).to_contain_text("white")


def test_every_page_of_an_empty_model_says_what_to_do_next(page, serve, tmp_path):
    page.goto((client := serve(Model.create(tmp_path).folder)).link)
    for link in ("Review", "Label", "Classes", "Rows"):
        visit(page, link)
        expect(page.locator("main .notice a[href='/data']")).to_be_visible()
    page.goto(f"{client.base_url}/classes/7")
    expect(page.get_by_text("No class has the id 7")).to_be_visible()
    visit(page, "Go to the front page")


def test_reloads_new_tabs_and_the_back_button_keep_the_page_open(page, client):
    heading = page.get_by_role("heading", level=1)
    page.goto(f"{client.base_url}/rows")
    expect(page.get_by_text("open the link")).to_be_visible()
    page.goto(client.link)
    assert page.url == f"{client.base_url}/"
    page.goto(f"{client.base_url}/rows?token=wrong")
    page.evaluate("scrollTo(0, 900)")
    page.reload()
    page.wait_for_function("() => scrollY === 900")
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="History").click(button="middle")
    expect(tab.value.get_by_role("heading", level=1)).to_have_text("History")
    visit(page, "Label")
    expect(page.locator(".questions li").first).to_be_focused()
    page.go_back()
    expect(heading).to_have_text("Rows")
    page.go_back()
    expect(heading).to_have_text("What needs attention")


def test_another_port_receives_nothing_of_the_page(page, client):
    received = []

    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, self.headers["cookie"], self.headers["referer"]))
            self.send_error(404)

    page.goto(client.link)
    with ThreadingHTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        with page.expect_navigation():
            page.evaluate(f"location.port = {other.server_port}")
        other.shutdown()
    assert received[0] == ("/", None, None)
    assert page.evaluate("localStorage.length") == 0
