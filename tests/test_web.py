"""A clinician's journeys in Chromium. SCREENSHOTS=folder keeps a picture of each page."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import dark_box, darkness, needs, save, write_model
from playwright.sync_api import expect, sync_playwright
from serving import Service, within

from medquorum.datasets.phantoms import Scanner, write_site

pytestmark = needs("chromium")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("web") / "home")
    yield running
    running.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, service):
    """A phone, on which nothing may fail, overflow or be fetched from elsewhere."""
    context = browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    own = (service.url, "blob:", "data:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(service.link)
    yield page
    context.close()
    assert not faults


def look(page, name):
    assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
    if folder := os.environ.get("SCREENSHOTS"):
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            page.wait_for_timeout(300)
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, files):
    expect(page.get_by_role("button", name="Choose files").first).to_be_visible()
    page.locator("input[type=file]").first.set_input_files(files)


def mask_of(service, page):
    plane = service.api.get(f"results/{page.url.rpartition('/')[2]}/planes/mask/0")
    shape = [int(side) for side in plane.headers["x-shape"].split(",")]
    return np.frombuffer(plane.content, np.uint8).reshape(shape)


def test_a_strangers_model_is_trusted_reads_a_scan_and_is_corrected(
    page, service, tmp_path, new_home
):
    expect(page.get_by_text("No scans yet")).to_be_visible()
    assert "token" not in page.url
    look(page, "empty")
    new_home()
    models = [write_model(tmp_path / f"north-{n}.mqm", darkness(n / 10)) for n in (3, 5)]
    page.get_by_role("link", name="Panels").click()
    page.get_by_text("Start a new panel").click()
    page.get_by_label("Name").fill("boxes")
    press(page, "Create")
    page.get_by_role("region", name="boxes").get_by_text("Add a file").click()
    choose(page, models)
    page.get_by_label("Their name").fill("North")
    look(page, "trust")
    press(page, "Trust and add")
    expect(page.get_by_text("north-5")).to_be_visible()
    look(page, "panels")

    page.get_by_role("link", name="Scans").click()
    page.get_by_label("Panel", exact=True).select_option("boxes")
    choose(page, {"name": "notes.png", "mimeType": "image/png", "buffer": b"text"})
    expect(page.get_by_text("notes.png is not a PNG")).to_be_visible()
    choose(page, save(tmp_path / "&lt;b onclick='x'.png", dark_box()))
    expect(page.get_by_role("heading", name="&lt;b onclick='x'.png")).to_be_visible()
    expect(page.locator(".corner")).to_be_empty()
    before = mask_of(service, page)

    box = page.locator("canvas").bounding_box()
    scale = box["width"] / 128

    def at(column, row):
        return box["x"] + column * scale, box["y"] + box["height"] / 2 + (row - 48) * scale

    press(page, "Brush")
    page.touchscreen.tap(*at(100, 20))
    page.touchscreen.tap(*at(100, 80))
    press(page, "Undo")
    press(page, "Eraser")
    page.mouse.move(*at(20, 48))
    page.mouse.down()
    page.mouse.move(*at(50, 48))
    page.mouse.up()
    for key in ("b", *["ArrowRight"] * 3, "Space"):
        page.keyboard.press(key)
    page.get_by_label("north-3").check()
    look(page, "correcting")
    press(page, "Save and accept")
    expect(page.get_by_text("Corrected and accepted by link")).to_be_visible()
    after, places = mask_of(service, page), ([20, 80, 48, 30], [100, 100, 40, 40])
    assert before[places].tolist() == [0, 0, 1, 1] and after[places].tolist() == [1, 0, 0, 1]
    # The keys moved the brush on from where the eraser ended.
    assert after[48, [47, 52]].tolist() == [0, 1]

    page.get_by_text("Downloads").click()
    with page.expect_download() as download:
        press(page, "mask.png")
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No scans yet")).to_be_visible()


def test_a_chest_is_scrolled_and_turned(page, chests):
    page.get_by_label("Panel", exact=True).select_option("lung-ct")
    page.get_by_text("Options").click()
    page.get_by_label("Modality").fill("CT")
    choose(page, chests / "images/c1.nii.gz")
    corner = page.locator(".corner")
    expect(corner).to_contain_text("Slice")
    first = int(re.search(r"\d+", corner.text_content())[0])
    page.keyboard.press("ArrowUp")
    page.get_by_role("combobox", name="Window").select_option("Soft tissue")
    expect(corner).to_have_text(re.compile(f"Slice {first + 1} of .* W 400 L 40"))
    page.get_by_role("combobox", name="Window").select_option("Lung")
    look(page, "chest")
    press(page, "3D")
    expect(corner).to_contain_text("Drag to turn")
    drawn = "c => c.getContext('2d').getImageData(0, 0, 640, 640).data.filter(Boolean).length"
    page.wait_for_timeout(300)
    assert page.locator("canvas").evaluate(drawn) > 100_000
    look(page, "surface")
    page.get_by_role("link", name="Scans").click()
    expect(page.get_by_text("c1.nii.gz")).to_be_visible()
    look(page, "list")


def test_a_folder_is_trained_on_and_accepted_cases_improve_the_panel(page, service, tmp_path):
    folder = write_site(tmp_path / "ward-scans", 24, Scanner((96, 96)), seed=3)
    page.get_by_role("link", name="Train").click()
    page.locator("input[webkitdirectory]").set_input_files(folder)
    expect(page.get_by_text("24 (")).to_be_visible()
    page.get_by_label("Minutes").first.fill("0.2")
    look(page, "dataset")
    press(page, "Train")
    expect(page.get_by_text("Training loss")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download the signed model")
    assert download.value.path().stat().st_size > 10**6
    expect(page.frame_locator("iframe").get_by_text("Evaluation on ward-scans")).to_be_visible()
    press(page, "Adopt")
    page.get_by_label("Name").fill("ward")
    press(page, "Create")
    expect(page.get_by_text("It is a member of ward")).to_be_visible()
    look(page, "trained")

    others = write_site(tmp_path / "more", 14, Scanner((96, 96), normal_share=0), seed=4)
    job = service.ended(service.send("predictions", within(others / "images"), panel="ward"))
    for result in job["outcome"]["results"]:
        runs = [[0, 96 * 40], [1, 96 * 16], [0, 96 * 40]]
        service.api.put(
            f"results/{result}/acceptance", json={"planes": [{"plane": 0, "runs": runs}]}
        )
    page.get_by_role("link", name="Panels").click()

    def briefly(route):
        route.continue_(post_data=route.request.post_data_json | {"minutes": 0.05})

    page.route("**/api/v1/jobs?", briefly)
    press(page, "Train a new member")
    expect(page.get_by_text("the panel as it is by Dice")).to_be_visible()
    look(page, "improved")

    def voters():
        members = service.api.get("panels/ward").json()["members"]
        return [member["id"] for member in members if member["weight"]]

    before = voters()
    press(page, "Adopt")
    expect(page.get_by_text("It is a member of ward")).to_be_visible()
    assert voters() != before
    press(page, "Go back to the panel without it")
    expect(page.get_by_text("Use this model")).to_be_visible()
    assert voters() == before and not list(service.home.glob("service/accepted/*"))


def test_a_revoked_reader_is_asked_to_sign_in(page, service):
    page.get_by_role("link", name="Access").click()
    page.get_by_label("Name").fill("Ward 3")
    press(page, "Make a token")
    link = page.get_by_role("dialog").locator("code").text_content()
    press(page, "Done")
    expect(page.get_by_role("button", name="Revoke")).to_be_visible()
    look(page, "access")
    page.goto(link)
    expect(page.get_by_text("Read a scan")).to_be_visible()
    expect(page.get_by_role("link", name="Train")).to_have_count(0)
    service.api.delete("tokens/Ward 3")
    page.get_by_role("link", name="Panels").click()
    expect(page.get_by_text("That token is not valid")).to_be_visible()
    look(page, "sign-in")
    page.goto(f"{service.url}/api/v1/docs")
    look(page, "api")
