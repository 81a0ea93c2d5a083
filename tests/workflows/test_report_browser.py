"""The pages in Chromium, which is found on PATH or in the variable CHROMIUM."""

import json
import os
import re
import shutil
import subprocess
from datetime import date

import numpy as np
import pytest

import proxedge
from proxedge.files.native.checksums import with_checksum
from proxedge.workflows.commands.report import report
from tests.toys import phantoms, small_protocol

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
        tab.goto(report(file, out=tmp_path / "page.html", overwrite=True).as_uri())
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
        "Slice 2 of 2, row 2, column 3: 103 HU, with an interval from 98 to 110 HU. The interval "
        "is not calibrated. The truth is 206 HU, above the interval."
    )
    assert page.inner_text("#value-width") == "12 HU"
    assert "3 times the expected noise" in page.inner_text("#fit-words")
    assert page.get_attribute("#objective path.line", "d").count("L") == 2
    assert "NaN" not in page.inner_html("main")

    page.fill("#slice", "0")
    page.wait_for_selector("body[data-ready='0']")
    page.press("#image", "ArrowRight")
    assert page.inner_text("#readout").startswith("Slice 1 of 2, row 2, column 4: 24 HU")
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
    page.click("button:text('Disc')")
    page.fill("#diameter", "3")
    assert "Mean (1, 0.5, 0)" in page.inner_text("#tip")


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


def point_at(page, layer, x, y):
    box = page.locator(f"#{layer}").bounding_box()
    place = box["x"] + x * box["width"], box["y"] + y * box["height"]
    page.mouse.move(*place)
    return place


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """A certified volume with slices 20 mm apart, and its calibration. `simulate` scaled its pixels
    from 11 mm to 8."""
    folder, tables = tmp_path_factory.mktemp("site"), small_protocol("tv", steps=5)
    tables["image"] = tables["image"] | {"fit": "scale"}
    for seed in range(16):
        np.savez(folder / f"p{seed}.npz", hu=phantoms(4, seed=seed), spacing_mm=[20, 11, 11])
    *known, new = sorted(folder.iterdir())
    asked = {"epsilon": 0.5, "delta": 0.3, "discs": [24, 40], "tissues": ["bone"]}
    proxedge.calibrate(known, protocol=tables, out=folder / "c.npz", **asked)
    scans = proxedge.simulate(new, protocol=tables, out=folder / "scan.npz")
    given = {"protocol": tables, "calibration": folder / "c.npz", "out": folder / "result.npz"}
    return proxedge.reconstruct(scans, **given)[0], folder / "c.npz"


def test_the_wheel_and_the_page_keys_change_the_slice(show, certified):
    page = show(certified[0])
    point_at(page, "image", 0.5, 0.5)
    page.mouse.wheel(0, 120)
    page.wait_for_selector("body[data-ready='3']")
    for _ in range(2):
        page.keyboard.press("PageUp")
    assert "slice 2 of 4" in page.inner_text("#where")
    page.fill("#level", "50")
    page.keyboard.press("PageDown")
    assert "slice 3 of 4" in page.inner_text("#where")
    assert page.evaluate("scrollY") == 0


def test_zoom_and_pan_are_linked_and_the_scale_is_in_mm(show, certified):
    page = show(certified[0])
    before, place = page.locator("#image").bounding_box(), point_at(page, "image", 0.3, 0.7)
    pointed = page.inner_text("#readout")
    page.keyboard.down("Control")
    for _ in range(2):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_selector("#where:has-text('zoom 2×')")
    page.mouse.move(place[0] + 0.5, place[1])
    assert page.inner_text("#readout") == pointed
    zoomed = {name: page.locator(f"#{name}").bounding_box() for name in ("image", "width")}
    assert zoomed["width"]["width"] == pytest.approx(2 * before["width"], abs=1)
    ruler = page.locator(".ruler").first
    millimetres = 256 * ruler.bounding_box()["width"] / zoomed["image"]["width"]
    assert ruler.inner_text() == f"{millimetres:.0f} mm"
    page.mouse.down(button="right")
    page.mouse.move(place[0] - 29.5, place[1])
    page.mouse.up(button="right")
    assert page.locator("#width").bounding_box()["x"] == pytest.approx(
        zoomed["width"]["x"] - 30, abs=1
    )


@pytest.mark.parametrize(
    ("plane", "cut"), [("Coronal", np.s_[::-1, 16]), ("Sagittal", np.s_[::-1, :, 16])]
)
def test_other_planes_have_the_head_up_and_true_proportions(show, certified, plane, cut):
    page = show(certified[0])
    for name in (plane, "Bone"):
        page.click(f"button:text('{name}')")
    box = page.locator("#image").bounding_box()
    assert box["height"] / box["width"] == pytest.approx(4 * 20 / 256, rel=0.01)
    shades = page.eval_on_selector(
        "#image", "c => [...c.getContext('2d').getImageData(0, 0, 32, 4).data]"
    )
    expected = np.clip((proxedge.load_result(certified[0]).image[cut] + 500) / 1800, 0, 1) * 255
    np.testing.assert_allclose(np.reshape(shades, (4, 32, 4))[..., 0], expected, atol=1)


def ring_mean(page, result, index):
    """The mean of a slice within the ring, as that is drawn on the screen."""
    image = np.kron(proxedge.load_result(result).image[index], np.ones((8, 8)))
    box, ring = page.locator("#image").bounding_box(), page.locator("#image + i").bounding_box()
    points = (np.arange(len(image)) + 0.5) / len(image)
    x, y = (
        (box[start] + points * box[side] - ring[start]) / ring[side] - 0.5
        for start, side in (("x", "width"), ("y", "height"))
    )
    return image[np.hypot(x, y[:, None]) <= 0.5].mean()


@pytest.mark.parametrize("diameter", [24, 40, 13, 61])
def test_a_disc_s_ring_and_numbers_are_what_measure_gives_and_a_click_pins_it(
    show, certified, diameter
):
    page = show(certified[0])
    page.click("button:text('Disc')")
    page.fill("#diameter", str(diameter))
    x, y = point_at(page, "image", 8.5 / 32, 11.5 / 32)
    (row,) = proxedge.measure(
        certified[0], calibration=certified[1], at=(2, 11, 8), diameter=diameter
    )
    words = page.inner_text("#tip")
    shown = [float(x) for x in re.findall(r"-?\d+\.\d", words.replace("−", "-"))]
    measured = [row[key] for key in ("value", "lower", "upper") if row[key] is not None]
    assert len(measured) == (3 if diameter in (24, 40) else 1)
    assert shown == pytest.approx(measured, abs=0.1)
    assert (row["promise"] if row["covered"] else "no interval") in page.inner_text("#readout")
    assert ring_mean(page, certified[0], 2) == pytest.approx(row["value"], abs=1)
    tip, window = page.locator("#tip").bounding_box(), page.input_value("#window")
    assert abs(tip["x"] - x) + abs(tip["y"] - y) < 80
    page.mouse.down()
    page.mouse.move(x + 2, y + 2)
    page.mouse.up()
    point_at(page, "image", 0.8, 0.2)
    assert (page.inner_text("#tip"), page.input_value("#window")) == (words, window)
    page.fill("#diameter", "30")
    assert "No disc of this size was certified" in page.inner_text("#readout")


def test_a_diameter_that_gives_no_disc_gives_a_message(show, certified):
    page = show(certified[0])
    page.click("button:text('Disc')")
    for diameter in ("0", "", "-3", "257"):
        page.fill("#diameter", "24")
        page.fill("#diameter", diameter)
        assert page.inner_text("#tip") == "Give a diameter above 0, and up to 256 mm."


def test_a_disc_is_dragged_and_a_pin_stays_put_under_zoom(show, certified):
    page = show(certified[0])
    page.click("button:text('Disc')")
    window = page.input_value("#window")
    point_at(page, "image", 0.5, 0.5)
    page.mouse.down()
    point_at(page, "image", 4.5 / 32, 27.5 / 32)
    page.mouse.up()
    point_at(page, "image", 0.5, 0.5)
    assert "disc at 2,27,4 " in page.inner_text("#readout")
    assert page.input_value("#window") == window

    def pin():
        box = page.locator("#image + i").bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    before = pin()
    page.keyboard.press("+")
    page.click("#zoom-in")
    assert "zoom 2.3×" in page.inner_text("#where")
    assert pin() == pytest.approx(before, abs=1)


def test_another_plane_passes_through_where_the_pointer_rested(show, certified):
    page = show(certified[0])
    point_at(page, "image", 0.4, 20.5 / 32)
    page.eval_on_selector(  # in one go, since a busy machine would rest on the way
        "#image",
        """canvas => {
            const box = canvas.getBoundingClientRect();
            for (const share of [0.4, 0.2, 0.01]) {
                const at = { clientX: box.x + 50, clientY: box.y + share * box.height };
                canvas.parentNode.dispatchEvent(new PointerEvent("pointermove", at));
            }
            canvas.parentNode.dispatchEvent(new PointerEvent("pointerleave"));
        }""",
    )
    page.click("button:text('Coronal')")
    assert page.inner_text("#where").startswith("Coronal, row 20 ")
    assert page.inner_text("#readout").startswith("Slice 3 of 4, row 20,")


@pytest.mark.parametrize(
    ("verdict", "label", "words"),
    [
        ({}, "certified", "at most 50%"),
        ({"doubts": ["It is odd."]}, "IN DOUBT", "It is odd."),
        ({"doubts": ["It is odd.", "It is noisy."]}, "IN DOUBT", "It is odd. It is noisy."),
        ({"covered": False, "reason": "It is other."}, "NOT covered", "It is other."),
    ],
)
def test_the_verdict_stands_beside_each_number(show, certified, verdict, label, words):
    arrays = dict(np.load(certified[0]))
    record = json.loads(arrays["record"].item())
    record["calibration"] |= {"unusual": None, "doubts": []} | verdict
    page = show(**arrays | {"record": json.dumps(with_checksum(record, arrays))})
    assert ("covers these intervals" in page.inner_text("#guarantee")) == (not verdict)
    for tool in ("Window", "Disc"):
        page.click(f"button:text('{tool}')")
        point_at(page, "image", 0.5, 0.5)
        assert page.inner_text("#tip").split("\n")[-1].startswith(label)
        assert words in page.inner_text("#readout")
        point_at(page, "image", 0.02, 0.02)
        assert page.inner_text("#tip").endswith("NOT covered")


def test_a_printed_page_is_a_whole_record(show, certified, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("there is no pdftotext on PATH")
    certificate = proxedge.load_calibration(certified[1]).certificate
    for file, own in zip(certified, ("slice 3 of 4", "Risk against shift"), strict=True):
        show(file).pdf(path=tmp_path / "page.pdf")
        printed = subprocess.check_output(
            ["pdftotext", "-raw", tmp_path / "page.pdf", "-"], text=True
        )
        wanted = [
            own,
            "mean of a 24 mm disc",
            "mean of a 40 mm disc",
            certificate["id"],
            str(date.today().year),
            "scanner.views",
            *certificate["assumptions"],
        ]
        assert [x for x in wanted if "".join(x.split()) not in "".join(printed.split())] == []


def test_a_chart_s_text_is_printed_at_one_size_from_any_window(show, certified, tab, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("there is no pdftotext on PATH")
    heights = []
    for width in (375, 1200):
        tab.set_viewport_size({"width": width, "height": 1400})
        show(certified[0]).pdf(path=tmp_path / "page.pdf")
        boxes = subprocess.check_output(
            ["pdftotext", "-bbox", tmp_path / "page.pdf", "-"], text=True
        )
        for top, bottom in re.findall(r'yMin="(\S+)".*yMax="(\S+)">(?:Column|Step)<', boxes):
            heights.append(float(bottom) - float(top))
    assert heights == pytest.approx([10.5] * 4, abs=2)  # 12 pixels, in points


def test_a_narrow_window_hides_nothing(show, certified, tab):
    tab.set_viewport_size({"width": 375, "height": 700})
    try:
        for file in certified:
            cut_off = (
                "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.className)"
            )
            assert (
                show(file).eval_on_selector_all("html, figcaption, .scroll, .scale", cut_off) == []
            )
    finally:
        tab.set_viewport_size({"width": 1200, "height": 1400})


def test_back_returns_to_the_same_view_unless_the_page_was_written_anew(show, certified, tmp_path):
    page = show(certified[0])
    page.fill("#slice", "0")
    shade = pixel(page, "image", 16, 16)
    while page.evaluate("history.state?.voxel[0]") != 0:
        page.wait_for_timeout(50)
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-ready='0']")
    assert pixel(page, "image", 16, 16) == shade != [0, 0, 0]
    page.fill("#slice", "3")
    while page.evaluate("history.state?.voxel[0]") != 3:
        page.wait_for_timeout(50)
    report(certified[0], out=tmp_path / "page.html", slices=(0, 1))
    page.reload()
    page.wait_for_selector("body[data-ready='1']")
    assert "slice 2 of 4" in page.inner_text("#where")


def test_a_guaranteed_tissue_s_bound_is_drawn(show, certified):
    assert "bound, bone" in show(certified[1]).inner_text("#risk")
