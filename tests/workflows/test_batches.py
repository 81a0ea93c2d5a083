import errno
import os
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import proxedge
from proxedge import ProxedgeError
from proxedge.errors import WriteError
from proxedge.files.native.models import write_model
from proxedge.runtime.protocol import Protocol
from proxedge.workflows.batch.journal import Journal
from tests.dicoms import UNCHANGED, ct_series, ramp
from tests.toys import gaussian_model, small_protocol

FORMATS = ["npz", "dicom", "nifti", "tiff", "png"]

# These scans are too coarse for their residuals to be only noise.
pytestmark = pytest.mark.filterwarnings("ignore:.*The assumed noise")


@pytest.fixture
def series(tmp_path):
    return ct_series(tmp_path / "in" / "s", ramp(2, 8, 8))


@pytest.fixture
def sampling(tmp_path):
    write_model(tmp_path / "toy.onnx", gaussian_model(0.5, 0.2))
    method = {"name": "diffusion", "model": str(tmp_path / "toy.onnx"), "steps": 2}
    method |= {"samples": 4, "alpha": 0.5}
    return {"scanner": {"kind": "identity", "noise_std": 20}, "method": method}


def content(folder, hidden=True):
    files = (file for file in folder.rglob("*") if file.is_file())
    found = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
    return {name: data for name, data in found.items() if hidden or not name.startswith(".")}


@pytest.mark.parametrize("format", FORMATS)
def test_a_kill_at_any_step_leaves_nothing_partial_and_resumes_identically(
    tmp_path, series, sampling, format, monkeypatch
):
    def run(out, seed=0):
        proxedge.reconstruct(series, protocol=sampling, out=out, format=format, seed=seed)
        return content(out)

    out, killed = tmp_path / "out", []
    earlier = run(out, seed=1)

    def after_a_copy(change):
        def changed(*arguments, **options):
            killed.append(shutil.copytree(out, tmp_path / f"killed{len(killed)}"))
            return change(*arguments, **options)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        whole = run(out)
    assert len(killed) > 5
    assert whole.keys() == earlier.keys()
    assert not whole.items() & earlier.items()
    for folder in killed:
        left = content(folder, hidden=False)
        assert left.items() <= whole.items() or left.items() <= earlier.items()
        if format in ("dicom", "png"):
            assert left in ({}, whole, earlier)
        assert run(folder) == whole


@pytest.mark.parametrize("format", FORMATS)
def test_a_finished_result_is_kept_and_an_incomplete_one_is_mended(
    tmp_path, series, sampling, format, monkeypatch
):
    options = {"protocol": sampling, "out": tmp_path / "out", "format": format}
    proxedge.reconstruct(series, **options)
    whole = content(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", lambda *_: pytest.fail("it ran again"))
        proxedge.reconstruct(series, **options)
    (tmp_path / "out" / max(whole)).unlink()
    proxedge.reconstruct(series, **options)
    assert content(tmp_path / "out") == whole
    proxedge.reconstruct(series, **options | {"protocol": UNCHANGED})
    assert not [name for name in content(tmp_path / "out") if "lower" in name or "upper" in name]


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_full_disk_is_one_clear_error_and_loses_no_slice(tmp_path, series, format, monkeypatch):
    options = {"protocol": UNCHANGED, "out": tmp_path / "out", "format": format}

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("proxedge.files.outputs._flush", full)
        with pytest.raises(WriteError, match=r"^Cannot write .*disk is full[^\n]*$"):
            proxedge.reconstruct(series, **options)
    assert [Path(name).suffix for name in content(tmp_path / "out")] == [".slice"] * 2
    monkeypatch.setattr(Journal, "add", lambda *_: pytest.fail("it ran again"))
    assert proxedge.reconstruct(series, **options)[0].exists()


@pytest.mark.parametrize("command", [proxedge.simulate, proxedge.reconstruct])
def test_bad_files_of_any_format_are_listed_after_the_rest_are_done(tmp_path, series, command):
    for name in ("a.dcm", "b.nii.gz", "c.png", "d.tif", "e.mat", "f.npy"):
        (series.parent / name).write_text("not an image")
    with pytest.raises(ProxedgeError, match="6 of 7 files failed") as caught:
        command(series.parent, protocol=UNCHANGED, out=tmp_path / "out")
    assert len(str(caught.value).splitlines()) == 7
    assert list(content(tmp_path / "out")) == ["s.npz"]


def test_results_inside_the_input_folder_are_not_taken_for_inputs(series):
    options = {"protocol": UNCHANGED, "out": series / "results", "format": "dicom"}
    assert proxedge.reconstruct(series, **options) == proxedge.reconstruct(series, **options)


def test_a_folder_that_is_not_a_result_is_never_replaced(tmp_path, series):
    before = content(series)
    with pytest.raises(ProxedgeError, match="would replace an input"):
        proxedge.reconstruct(series, protocol=UNCHANGED, out=series.parent, format="dicom")
    other = shutil.copytree(series, tmp_path / "out" / "s")
    with pytest.raises(ProxedgeError, match="something other than a result"):
        proxedge.reconstruct(series, protocol=UNCHANGED, out=other.parent, format="dicom")
    assert content(series) == content(other) == before


def test_bounds_never_replace_an_input_or_another_result(tmp_path, sampling):
    for name in ("a", "a_lower"):
        Image.new("L", (8, 8)).save(tmp_path / f"{name}.png")
    with pytest.raises(ProxedgeError, match="would all be written"):
        proxedge.reconstruct(tmp_path, protocol=sampling, out=tmp_path / "out", format="png")
    with pytest.raises(ProxedgeError, match="would replace an input"):
        proxedge.reconstruct(tmp_path / "a_lower.png", protocol=sampling, out=tmp_path / "a.png")


@pytest.mark.parametrize(
    ("out", "format", "message"),
    [("a.png", "dicom", r"ending in \.dcm"), ("a.jpg", None, "npz"), ("a", "nii", "nifti")],
)
def test_a_format_that_cannot_be_meant_is_refused(tmp_path, series, out, format, message):
    with pytest.raises(ProxedgeError, match=message):
        proxedge.reconstruct(series, protocol=UNCHANGED, out=tmp_path / out, format=format)


def test_images_are_not_taken_for_raw_data(tmp_path, series):
    protocol = small_protocol("direct")
    with pytest.raises(ProxedgeError, match="proxedge simulate"):
        proxedge.reconstruct(series, protocol=protocol, out=tmp_path / "out")
    (scan,) = proxedge.simulate(series, protocol=protocol, out=tmp_path / "scans")
    Image.new("L", (8, 8)).save(scan.with_name("preview.png"))
    assert len(proxedge.reconstruct(scan.parent, protocol=protocol, out=tmp_path / "out")) == 1


def test_a_scan_that_lost_slices_does_not_keep_their_positions(tmp_path, series):
    (path,) = proxedge.simulate(series, protocol=UNCHANGED, out=tmp_path / "scans")
    stored = dict(np.load(path))
    np.savez(path, measurements=stored["measurements"][1:], scan=stored["scan"])
    with pytest.raises(ProxedgeError, match="positions for 2"):
        proxedge.reconstruct(path, protocol=UNCHANGED, out=tmp_path / "a.dcm")


def test_calibrate_takes_dicom_and_counts_patients_not_series(tmp_path, sampling):
    for n in range(8):
        ct_series(tmp_path / "in" / str(n), n + ramp(2, 8, 8) + 1000, PatientID=str(n % 7))
    options = {"epsilon": 0.45, "delta": 0.4, "method": "rcps", "out": tmp_path / "c.npz"}
    assert proxedge.calibrate(tmp_path / "in", protocol=sampling, **options)["subjects"] == 7


def test_prepared_data_are_computed_once(tmp_path, series, monkeypatch):
    passes = []

    def opened(self, scan, original=Protocol.open):
        def slices():
            passes.append(1)
            return iter(scan.data)

        return original(self, replace(scan, data=replace(scan.data, slices=slices)))

    monkeypatch.setattr(Protocol, "open", opened)
    proxedge.reconstruct(series, protocol=UNCHANGED, out=tmp_path / "out")
    assert len(passes) == 1


@pytest.mark.parametrize("name", ["b.nii.gz", "b.tif", "b.dcm"])
def test_a_volume_streams_in_and_out(tmp_path, name, monkeypatch):
    monkeypatch.setattr("proxedge.runtime.engine.batches.Batches.capacity", 1)
    values = np.zeros((20, 384, 384), "f4")
    np.savez_compressed(tmp_path / "a.npz", hu=values)
    written = proxedge.reconstruct(tmp_path / "a.npz", protocol=UNCHANGED, out=tmp_path / name)
    tracemalloc.start()
    try:
        proxedge.reconstruct(written, protocol=UNCHANGED, out=tmp_path / "again" / name)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes * 0.75
    finally:
        tracemalloc.stop()
