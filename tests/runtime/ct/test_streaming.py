"""FDK slab by slab: its values, what it reads, and how a stopped run goes on."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from proxedge import Pipeline, ProxedgeError, load_result, reconstruct
from proxedge.runtime.ct import cone
from proxedge.runtime.ct.projectors import fdk
from proxedge.runtime.ct.raw import binning
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from proxedge.workflows import scan_digests
from proxedge.workflows.batch.journal import Journal
from tests.cones import DISTANCES, IMAGE, TURN, Detector, chords

COUNTS = np.round(6e4 * np.exp(-chords())).astype(np.uint16)


def tables(image=None, **keys):
    return {"scanner": {"kind": "ct-cone", **DISTANCES, **keys}, "image": IMAGE | (image or {})}


def scan_of(counts, read=None):
    """`read` collects the rows that are read in all views."""
    held = Stack.of(counts.swapaxes(0, 1))

    def reader(rows, views):
        if read is not None and len(views) == len(counts):
            read.update(rows)
        return held.read(rows, views)

    flats = Stack.of(np.full((len(held), 1, counts.shape[2]), 6e4))
    return Scan(Stack.read_by(reader, held.shape), counts=True, flats=flats)


def saved(path, counts=COUNTS):
    np.savez(path, projections=counts, flats=np.full(counts.shape[1:], 6e4), angles_deg=TURN)
    return path


@pytest.mark.parametrize("keys", [{"air_columns": 3}, {"tilt_deg": 4, "ring_width": 2}])
def test_slabs_and_chunks_change_no_value(monkeypatch, keys):
    faulty = COUNTS.copy()
    faulty[:, 12], faulty[:, :, 30], faulty[7, 20, 9] = 0, 0, 0

    def run():
        with pytest.warns(UserWarning, match="saw no beam|dead detector pixel"):
            return Pipeline(tables(**keys)).run(scan_of(faulty))

    whole = run()
    for name, value in {"_MOST_VOXELS": 5000, "_HELD_RAYS": 5000, "_CHUNK_VALUES": 9000}.items():
        monkeypatch.setattr(fdk, name, value)
    parts = run()
    np.testing.assert_allclose(parts.image, whole.image, atol=1e-7)
    assert parts.record["slices"] == whole.record["slices"]


def test_a_slab_of_a_large_scan_reads_its_own_rows(monkeypatch):
    monkeypatch.setattr(scan_digests, "_HASHED_WHOLE", 0)
    monkeypatch.setattr(cone, "LARGE_SCAN", 0)
    monkeypatch.setattr(cone, "_SEARCHED_VIEWS", 30)
    counts, read = 6e4 * np.exp(-chords(detector=Detector(axis=23))), set()
    protocol = tables({"slices": 2, "centre_mm": 4}, axis="auto")
    record = Pipeline(protocol).run(scan_of(counts, read)).record
    assert read == {*range(20, 25), 5, 17, 29}  # three more tell the scan from others
    assert record["notes"]["axis"] == pytest.approx(23, abs=0.2)


def test_a_large_stack_s_axis_is_found_in_some_of_its_slices(monkeypatch):
    monkeypatch.setattr(binning, "LARGE_SCAN", 0)
    lines = chords(detector=Detector(axis=23))[:, [17] * 40]
    scan = replace(scan_of(lines), counts=False, flats=None)
    assert len(binning.typical_rows(scan).data) == 13
    protocol = {"scanner": {"kind": "ct-fan", **DISTANCES, "axis": "auto"}}
    assert Pipeline(protocol).open(scan)[1]["notes"]["axis"] == pytest.approx(23, abs=0.2)


def test_only_a_result_of_the_same_large_scan_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(scan_digests, "_HASHED_WHOLE", 0)

    def run(counts, centre_mm):
        protocol = tables({"slices": 2, "centre_mm": centre_mm})
        reconstruct(saved(tmp_path / "scan.npz", counts), protocol=protocol, out=tmp_path / "r.npz")

    run(COUNTS, -6)
    run(COUNTS, 4)
    for place, centre_mm in (((0, 22, 20), 4), (0, -6)):  # one reading that is used, and a view
        other = COUNTS.copy()
        other[place] -= 1
        with pytest.raises(ProxedgeError, match="another scan"):
            run(other, centre_mm)


def test_a_stopped_volume_goes_on_from_its_last_slab(tmp_path, monkeypatch):
    monkeypatch.setattr(fdk, "_MOST_VOXELS", 8 * 32**2)
    scan, add, made = saved(tmp_path / "scan.npz"), Journal.add, []

    def until_slice_19(journal, index, *entry):
        if index == 19:
            raise KeyboardInterrupt
        add(journal, index, *entry)

    monkeypatch.setattr(Journal, "add", until_slice_19)
    with pytest.raises(KeyboardInterrupt):
        reconstruct(scan, protocol=tables(), out=tmp_path / "r.npz")
    monkeypatch.setattr(Journal, "add", add)
    whole, chunks = Pipeline(tables()).run(scan).image, fdk._chunks
    monkeypatch.setattr(fdk, "_chunks", lambda *given: made.append(1) or chunks(*given))
    reconstruct(scan, protocol=tables(), out=tmp_path / "r.npz")
    assert len(made) == 2
    np.testing.assert_array_equal(load_result(tmp_path / "r.npz").image, whole)


def test_progress_is_told_within_a_slab(monkeypatch):
    monkeypatch.setattr(fdk, "_CHUNK_VALUES", 10**5)
    pipeline, told = Pipeline(tables()), []
    acquisition, _ = pipeline.open(scan_of(COUNTS))
    list(pipeline.slices(acquisition, pipeline.request(worked=told.append)))
    assert len(told) > 3
    assert sum(told) == pytest.approx(IMAGE["slices"])


def test_a_taller_volume_takes_no_more_memory(monkeypatch):
    monkeypatch.setattr(fdk, "_MOST_VOXELS", 16 * 128**2)
    monkeypatch.setattr(fdk, "_CHUNK_VALUES", 10**4)
    scan = Scan(Stack.of(np.zeros((320, 8, 128), np.float32)))

    def peak(slices):
        pipeline = Pipeline(
            tables(
                {"slices": slices, "size": 128}, source_to_axis_mm=3000, source_to_detector_mm=4500
            )
        )
        acquisition, _ = pipeline.open(scan)
        tracemalloc.start()
        assert sum(1 for _ in pipeline.slices(acquisition, pipeline.request())) == slices
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(320) < 1.2 * peak(32)
