"""The pages in Chromium, which is found on PATH or in the variable CHROMIUM."""

import json
import os
import shutil

import numpy as np
import pytest

import proxedge
from proxedge.workflows.commands.report import report

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
RAMP = np.arange(2 * 8 * 10, dtype=np.float32).reshape(2, 8, 10)


@pytest.fixture(scope="module")
def tab():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if chromium is None:
        pytest.skip("there is no chromium on PATH, and CHROMIUM is not set")
    api = pytest.importorskip("playwright.sync_api", reason="playwright drives the browser")
    with api.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield browser.new_page(viewport={"width": 1200, "height": 1400})
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a file's report. Any error, and any request but for the page, fails the test."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url.endswith("page.html") or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def opened(file=None, **arrays):
        if file is None:
            np.savez(file := tmp_path / "result.npz", **arrays)
        tab.goto(report(file, out=tmp_path / "page.html").as_uri())
        tab.wait_for_selector("body[data-ready]")
        return tab

    yield opened
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def pixel(page, layer, row, column):
    script = f"c => [...c.getContext('2d').getImageData({column}, {row}, 1, 1).data].slice(0, 3)"
    return page.eval_on_selector(f"#{layer}", script)


def test_the_pointer_the_slider_and_the_window(show):
    entry = {"steps": 3, "converged": True, "residuals": [1, 0.1, 0], "noise_std": 0.02}
    entry["objective"] = [5, -1, -2]
    slices = [entry | {"data_residual": residual} for residual in (0.01, 0.06)]
    record = json.dumps({"format": 1, "units": "HU", "slices": slices})
    page = show(
        image=RAMP, direct=RAMP, lower=RAMP - 5, upper=RAMP + 7, truth=2 * RAMP, record=record
    )
    box = page.locator("#width").bounding_box()
    page.mouse.move(box["x"] + 0.35 * box["width"], box["y"] + 2.5 / 8 * box["height"])
    assert page.inner_text("#readout") == (
        "Row 2, column 3: 103 HU, with an interval from 98 to 110 HU. The truth is 206 HU, above "
        "the interval."
    )
    assert page.inner_text("#value-width") == "12 HU"
    assert "3 times the expected noise" in page.inner_text("#fit-words")
    assert page.get_attribute("#objective path.line", "d").count("L") == 2
    assert "NaN" not in page.inner_html("main")

    page.fill("#slice", "0")
    page.wait_for_selector("body[data-ready='0']")
    page.press("#image", "ArrowRight")
    assert page.inner_text("#readout").startswith("Row 2, column 4: 24 HU")
    page.fill("#level", "50")
    page.fill("#window", "100")
    assert pixel(page, "image", 2, 0) == pixel(page, "direct", 2, 0) == [51] * 3
    page.click("text=Lung >> nth=0")
    assert (page.input_value("#level"), page.input_value("#window")) == ("-600", "1500")


def test_another_programs_samples_in_colour(show):
    colour = np.broadcast_to(np.array([1, 0.5, 0])[:, None, None], (1, 3, 6, 6))
    page = show(samples=np.stack([colour - 0.25, colour + 0.25], 1), truth=colour)
    assert pixel(page, "image", 0, 0) == [255, 128, 0]
    assert "from (0.75, 0.25, −0.25) to (1.25, 0.75, 0.25)" in page.inner_text("#readout")
    assert "unverified" in page.inner_text("header")


def test_text_stays_text(show):
    text = "</script><b>5 < 7 & {{ 1 }}</b>"
    page = show(image=RAMP, record=json.dumps({"format": 1, "notes": {text: text}}))
    assert page.text_content(".facts dd") == text
    assert page.locator("b").count() == 0


def test_a_calibration_and_a_result_that_it_certifies(show, tmp_path):
    rng, ends = np.random.default_rng(0), np.ones((6, 6))
    files = [tmp_path / f"{i}.npz" for i in range(30)]
    for file in files:
        np.savez(file, lower=-ends, upper=ends, truth=rng.normal(0, 2, (6, 6)), subject=file.stem)
    stored = tmp_path / "calibration.npz"
    certificate = proxedge.calibrate(files, epsilon=0.3, delta=0.2, out=stored, method="rcps")
    page = show(stored)
    assert certificate["statement"] in page.inner_text("#guarantee")
    assert page.get_attribute("#losses path.bars", "d").count("Z") == 30
    assert page.locator("#risk path.line").count() == 2
    assert "NaN" not in page.inner_html("main")

    with pytest.warns(UserWarning, match="unverified"):
        (result,) = proxedge.apply(files[0], calibration=stored, out=tmp_path / "certified")
    words = show(result).inner_text("#guarantee")
    assert "does not cover this result" in words
    assert "origin is unverified" in words
