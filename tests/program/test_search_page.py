"""The search page of `diptych serve`, in Chromium."""

import base64
import os
import shutil

import pytest
from helpers import need, objects
from jobs import picture
from playwright.sync_api import expect, sync_playwright
from servers import Server

MARKUP = "<img src=x onerror=alert(1)>&amp;.png"


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "chromium")
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for i in range(60):
        picture(i, (64, 48)).save(folder / (f"{i:03}.png" if i else MARKUP))
    return folder


@pytest.fixture
def page(browser):
    """On a narrow screen. It must load nothing from elsewhere, and run into no error."""
    page, faults = browser.new_page(viewport={"width": 320, "height": 640}), []
    page.on(
        "request", lambda r: r.url.removeprefix("blob:").startswith(("http://127.0.0.1:", "data:")) or faults.append(r)
    )
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    yield page
    page.close()
    assert not faults


def test_searching_by_keyboard_and_by_dropping(page, tiny, photos):
    def expect_results(*query, top=48):
        hits = objects("search", *tiny.flags, photos, *query, "--top", top)
        expect(page.locator("#results .name")).to_have_text([os.path.basename(hit["image"]) for hit in hits])
        return [hit["image"] for hit in hits]

    with Server(*tiny.flags, photos) as server:
        server.await_index()
        page.goto(server.url)
        expect(page.locator("#indexing")).to_have_text("60 pictures")
        page.keyboard.type("<b>a dog</b>\n")
        best = expect_results("<b>a dog</b>")[0]
        expect(page.locator("#results img").first).to_have_js_property("naturalWidth", 64)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320

        page.get_by_role("button", name="Show more").press("Enter")
        assert f"{photos}/{MARKUP}" in expect_results("<b>a dog</b>", top=60)
        expect(page.locator("#results img")).to_have_count(60)

        page.get_by_label("Look for").focus()
        for key in ["Tab"] * 4 + ["Enter"]:
            page.keyboard.press(key)
        second = expect_results(best)[1]
        page.get_by_label("Less like this").nth(1).press("Enter")
        page.get_by_label("Without").fill("red")
        page.get_by_label("Without").press("Enter")
        expect_results(best, "--subtract", second, "--subtract", "red")

        page.get_by_label("Without").clear()
        for _ in range(2):
            page.locator("#terms button").first.press("Enter")
        drop = """text => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], "dropped"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
        }"""
        page.evaluate(drop, base64.b64encode((photos / "007.png").read_bytes()).decode())
        expect_results(photos / "007.png")
        page.locator("#file").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"no picture"})
        expect(page.get_by_role("status")).to_contain_text("query[1]")


def test_the_key_and_the_progress(page, tiny, photos, shards, tmp_path):
    os.mkfifo(tmp_path / "gate")
    held = f"pipe:cat {tmp_path / 'gate'} {shards / '0.tar'}"
    with Server(*tiny.flags, photos, held, env={"DIPTYCH_API_KEY": "sesame"}) as server:
        page.goto(server.url)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("sesame\n")
        expect(page.locator("#indexing")).to_have_text("Indexing: 60 pictures")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.keyboard.type("a dog\n")
        expect(page.get_by_role("status")).to_contain_text("indexed so far")
        (tmp_path / "gate").write_bytes(b"")
        expect(page.locator("#indexing")).to_have_text("76 pictures")
        expect(page.get_by_role("status")).to_have_text("The best 48")
        expect(page.locator("#results img").first).not_to_have_js_property("naturalWidth", 0)
