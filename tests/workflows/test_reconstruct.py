import json

import numpy as np
import pytest

import proxedge
from proxedge.workflows.batch.journal import Journal
from tests.toys import phantoms, small_protocol

PGD = small_protocol("pgd", model="ct-lpn", steps=8)


@pytest.fixture
def scan(tmp_path):
    np.savez(tmp_path / "p1.npz", hu=phantoms(4), labels=np.ones((4, 32, 32), "u1"))
    return proxedge.simulate(tmp_path / "p1.npz", protocol=PGD, out=tmp_path / "scans")[0]


def test_a_result_is_readable_with_numpy_alone(scan, tmp_path):
    (path,) = proxedge.reconstruct(scan, protocol=PGD, out=tmp_path / "results", device="cpu")
    result = np.load(path)
    assert path == tmp_path / "results" / "p1.npz"
    assert sorted(result) == ["direct", "image", "labels", "misfit", "record", "subject", "truth"]
    assert proxedge.load_result(path).subject == "p1" != result["subject"]
    record = json.loads(result["record"].item())
    assert (record["provider"], record["origin"]) == ("CPUExecutionProvider", "simulated")
    assert record["theorem"]["covered"]
    assert [entry["stop"] for entry in record["slices"]] == ["step limit"] * 4
    in_memory = proxedge.reconstruct_array(np.load(scan)["sinogram"], protocol=PGD, device="cpu")
    np.testing.assert_array_equal(in_memory.image, result["image"])


def test_an_interrupted_run_goes_on_and_ends_identically(scan, tmp_path, monkeypatch):
    (whole,) = proxedge.reconstruct(scan, protocol=PGD, out=tmp_path / "whole")
    added, add = [], Journal.add

    def add_but_stop_once(self, index, *rest):
        added.append(index)
        if added == [0, 1, 2]:
            raise KeyboardInterrupt
        add(self, index, *rest)

    monkeypatch.setattr(Journal, "add", add_but_stop_once)
    out = tmp_path / "broken"
    with pytest.raises(KeyboardInterrupt):
        proxedge.reconstruct(scan, protocol=PGD, out=out)
    assert not (out / "p1.npz").exists()
    for _ in range(2):
        proxedge.reconstruct(scan, protocol=PGD, out=out)
    assert added == [0, 1, 2, 2, 3]
    assert [path.read_bytes() for path in out.iterdir()] == [whole.read_bytes()]
    proxedge.reconstruct(scan, protocol=small_protocol("direct"), out=out)
    assert proxedge.inspect(out / "p1.npz")["protocol"]["method"]["name"] == "direct"


def test_one_bad_file_does_not_stop_the_rest(scan, tmp_path):
    (scan.parent / "cut.npz").write_bytes(scan.read_bytes()[:999])
    holed = np.load(scan)["sinogram"]
    holed[3, 0, 0] = np.nan
    np.savez(scan.parent / "nan.npz", sinogram=holed)
    with pytest.raises(proxedge.ProxedgeError, match=r"(?s)2 of 3 files.*cut\.npz.*nan\.npz.*NaN"):
        proxedge.reconstruct(scan.parent, protocol=PGD, out=tmp_path / "results")
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["p1.npz"]


def test_an_input_is_never_overwritten(scan):
    with pytest.raises(proxedge.ProxedgeError, match="replace an input"):
        proxedge.reconstruct(scan, protocol=PGD, out=scan.parent)


def test_divergence_leaves_no_output(scan, tmp_path):
    protocol = small_protocol("pgd", model="ct-lpn", step=50)
    with pytest.raises(proxedge.ProxedgeError, match="at iteration"):
        proxedge.reconstruct(scan, protocol=protocol, out=tmp_path / "results")
    assert not (tmp_path / "results").exists()


def test_identity_and_direct_pass_an_image_through(tmp_path):
    np.savez(tmp_path / "x.npz", hu=phantoms(1)[0])
    protocol = {"scanner": {"kind": "identity"}, "method": {"name": "direct"}}
    (path,) = proxedge.reconstruct(tmp_path / "x.npz", protocol=protocol, out=tmp_path / "y.npz")
    np.testing.assert_array_equal(np.load(path)["image"], phantoms(1))


def test_a_truth_is_never_set_beside_an_image_of_another_pixel_size(scan, tmp_path):
    protocol = {"scanner": {"kind": "ct-parallel"}, "image": {"pixel_mm": 3}}
    with pytest.raises(proxedge.ProxedgeError, match="would not lie over the image"):
        proxedge.reconstruct(scan, protocol=protocol, out=tmp_path / "a.npz")
    np.savez(tmp_path / "image.npz", hu=phantoms(1), pixel_mm=2)
    protocol["scanner"]["kind"] = "identity"
    with pytest.warns(UserWarning, match="pixel_mm = 3, but the scan has 2"):
        proxedge.reconstruct(tmp_path / "image.npz", protocol=protocol, out=tmp_path / "a.npz")


def test_a_signed_image_is_sampled_within_the_model_s_range():
    truth = phantoms(1) / 500
    noisy = truth + np.random.default_rng(0).normal(0, 0.2, truth.shape)
    method = {"name": "diffusion", "model": "ct-diffusion", "samples": 3, "alpha": 0.5}
    protocol = {"scanner": {"kind": "identity", "noise_std": 0.2}, "method": method}
    image = proxedge.reconstruct_array(noisy, protocol=protocol, device="cpu").image
    assert np.sqrt(np.mean((image - truth) ** 2)) < 0.16
