"""A week's review in a browser."""

import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from neotaxa import Model

from desks import tickets
from models import picture
from worlds import Counting, blobs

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
    expect(page.get_by_text("no class is new")).to_be_visible()
    visit(page, "Data")
    page.get_by_label("File").set_input_files(tmp_path / "week.csv")
    press(page, "Upload", "Took 240 rows from week.csv. 1 new class.")

    page.get_by_label("Name", exact=True).first.fill(HOSTILE)
    press(page, "Name it", "Named")
    visit(page, "Label 30 rows")
    page.locator(".questions li").first.focus()
    for key in ("1", "1", "ArrowDown", "3", *"fee", "Enter", "1", "ArrowUp", "0", "s"):
        page.keyboard.press(key)
    expect(page.locator("#message")).to_contain_text("No class is called “fee”")
    press(page, "Create and save", "Labelled 3 rows. 1 new class.", "#message")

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
    model = Model.create(tmp_path / "m", tmp_path / "first", encoder=vision, discoverer="mixture")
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
    press(page, "Go back", "Now at snapshot 3")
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


def answers(page):
    return [each.input_value() for each in page.locator(".questions input").all()]


def test_answers_outlive_other_changes_and_only_those_that_are_hit_need_a_look(page, client, model):
    page.goto(client.link)
    visit(page, "Label 30 rows")
    rows = page.locator(".questions li")
    for n, name in enumerate(["topic 0", "topic 0", "topic 1"]):
        rows.nth(n).get_by_label("Its class").fill(name)
    ids = [rows.nth(n).get_attribute("data-row") for n in range(3)]
    model.label(model.rows().query("row_id == @ids[1]").assign(class_name="other"))
    model.rename("topic 2", "elsewhere")
    page.reload()
    expect(page.locator("output")).to_contain_text("3 of")
    expect(page.locator(".stale")).to_have_attribute("data-row", ids[1])
    press(page, "Undo", "Undone", "header")
    visit(page, "Label")
    expect(page.locator("output")).to_contain_text("3 of")

    model.rename("topic 1", "renamed")
    press(page, "Save the answers", "Labelled 2 rows. Not saved: 1 marked row")
    expect(page.locator(".stale")).to_have_attribute("data-row", ids[2])
    assert [*filter(None, answers(page))] == ["topic 1"]


def test_an_answer_during_a_save_is_kept(page, client):
    page.goto(client.link)
    visit(page, "Label 30 rows")
    held, fields = [], page.get_by_label("Its class")
    page.route("**/corrections/label", lambda route: held.append(route))
    fields.nth(0).fill("topic 0")
    with page.expect_request("**/corrections/label"):
        page.get_by_role("button", name="Save the answers").click()
    fields.nth(1).fill("topic 1")
    held[0].continue_()
    expect(page.locator("#message")).to_contain_text("Labelled 1 row")
    assert [*filter(None, answers(page))] == ["topic 1"]


def test_names_in_other_cards_stay_and_a_double_click_undoes_once(page, client, model):
    model.ingest(tickets(range(6), 2), new=3)
    page.goto(client.link)
    expect(page.locator("article .bars").first).to_be_visible()
    fields = page.get_by_label("Name", exact=True)
    for n, name in enumerate(["one", "two", "three"]):
        fields.nth(n).fill(name)
    press(page, "Name it", "Named")
    assert [each.input_value() for each in fields.all()] == ["two", "three"]
    page.locator("header button").dblclick(delay=100)
    expect(page.locator("#message")).to_contain_text("Undone: rename")
    assert model.snapshot == 3

    model.rename(0, "later")
    visit(page, "History")
    expect(page.get_by_role("button", name="Redo")).to_have_count(0)
    press(page, "Go back", "Now at snapshot 4")


def test_ticks_stay_with_their_rows_and_a_typo_is_asked_about(page, client, model):
    page.goto(client.link)
    page.goto(f"{client.base_url}/classes/0")
    (box := page.locator("[data-row]").nth(3)).check()
    ticked = box.get_attribute("data-row")
    visit(page, "History")
    model.label(model.rows(0, order="typical", limit=2).assign(class_name="topic 2"))
    page.go_back()
    expect(page.locator("[data-row]:checked")).to_have_attribute("data-row", ticked)
    for name, says in {"Topic-1": "There is “topic 1”", "-1": "-1 is no class"}.items():
        page.get_by_label("Class for the selected rows").fill(name)
        press(page, "Move the selected rows", says)
    assert len(model.classes()) == 3
    page.get_by_label("Class for the selected rows").fill("topic 1")
    page.evaluate("scrollTo(0, 2000)")
    notice, bar = (page.locator(each).bounding_box() for each in ("#message", ".bar"))
    assert notice["y"] + notice["height"] <= bar["y"] + 1
    press(page, "Move the selected rows", "Labelled 1 row")
    assert model.rows().set_index("row_id").class_name[ticked] == "topic 1"


def test_an_upload_is_previewed_with_other_options_and_leaves_other_tabs_alone(
    page, client, model, tmp_path
):
    week = tickets(range(4), 2, 60).rename(columns={"text": "body", "Ticket": "key"})
    week.loc[0, "body"] += " red" * 200 + " é end"
    week.to_csv(tmp_path / "week.csv", index=False, encoding="cp1252")
    page.goto(client.link)
    visit(page, "Data")
    page.get_by_label("File").set_input_files(tmp_path / "week.csv")
    page.get_by_text("Columns, dates and encoding").click()
    press(page, "Preview", "the field “Encoding”")
    for label, value in {"Encoding": "cp1252", "of texts": "body", "of ids": "key"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_text("How classes are found").click()
    page.get_by_label("Granularity").fill("0.9")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview")).to_contain_text("week.csv: 240 rows; classes: 1 new.")
    assert (model.snapshot, model.status()["granularity"]) == (2, 1)
    press(page, "Upload", "Took 240 rows")
    assert model.status()["granularity"] == 0.9

    page.goto(f"{client.base_url}/rows?search=end")
    expect(page.locator(".rows small")).to_contain_text("w2-0")
    visit(page, "Open")
    expect(page.locator(".whole")).to_have_text(week.body[0])

    states = [{"state": "done", "name": "a.csv", "result": {"rows": 1, "snapshot": 9}}]
    page.route("**/api/upload", lambda route: route.fulfill(json=states[0]))
    page.route("**/classes/0", lambda route: route.fulfill(**with_a_running_job(route)))
    page.goto(f"{client.base_url}/classes/0")
    expect(page.locator("#message")).to_contain_text("Took 1 row from a.csv")
    assert page.url.endswith("/classes/0")


def with_a_running_job(route):
    response = route.fetch()
    return {"response": response, "body": response.text().replace('"status" hidden>', '"status">')}


def test_a_groups_address_never_shows_another_group(page, serve, tmp_path):
    x, labels = blobs(range(4))
    model = Model.create(tmp_path / "m", x, labels=labels, discoverer=Counting())
    model.ingest(np.concatenate([blobs(range(4), seed=1)[0], blobs([5], 9)[0], blobs([6], 7)[0]]))
    page.goto(serve(model.folder).link)
    expect(page.locator("dd a").last).to_have_text("16")
    visit(page, "Group 1")
    expect(page.locator(".rows li")).to_have_count(9)
    model.discard("emerging:1")
    page.reload()
    expect(page.get_by_text("This group is gone")).to_be_visible()
    visit(page, "Go to the front page")
    visit(page, "16")
    expect(page.locator(".rows strong")).to_have_text(["discarded"] * 9)


def test_try_shows_only_the_latest_answer_or_failure(page, client):
    page.goto(client.link)
    visit(page, "Data")
    for text, answer, failure in [("red", "\\w", "^$"), (" ", "^$", "\\w"), ("red", "\\w", "^$")]:
        page.get_by_label("A text").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_have_text(re.compile(failure))
        expect(page.locator("#answer")).to_have_text(re.compile(answer))
