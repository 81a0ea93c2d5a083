"""`calibrate` with a protocol: from images, or from fully sampled scans."""

from dataclasses import replace

import numpy as np
import pytest

import proxedge
from proxedge.calib.risk.subjects import slice_digests
from proxedge.errors import ProxedgeError
from proxedge.files.native.models import write_model
from proxedge.files.native.results import read_result
from proxedge.files.raw.scans import read_scan, write_scan
from proxedge.runtime.reconstruct import Reconstructor
from proxedge.workflows.calibration.summary import describe_certificate
from proxedge.workflows.recipes import load_protocol
from proxedge.workflows.site.undersampling import undersampled
from tests.toys import SMALL_CT, gaussian_model, phantoms

LEVELS = {"epsilon": 0.5, "delta": 0.3}
SUBJECTS = 5
TRAINED_ON = phantoms(1, side=64, seed=99)
MRI = {"scanner": {"kind": "mri-cartesian", "coils": 2, "noise_std": 0.01}, "image": {"size": 32}}


@pytest.fixture(scope="module")
def protocol(tmp_path_factory):
    model, path = gaussian_model(0.4, 0.3), tmp_path_factory.mktemp("model") / "toy.onnx"
    slices = [f"{digest:016x}" for digest in slice_digests(TRAINED_ON)]
    provenance = {
        "data": {"training_subjects": ["carol"], "training_slices": slices},
        "earlier": [{"data": {"training_subjects": ["dave"]}}],
    }
    write_model(
        path, replace(model, manifest=model.manifest.model_copy(update={"provenance": provenance}))
    )
    method = {"name": "diffusion", "model": str(path), "samples": 3, "alpha": 0.5, "steps": 2}
    return {**SMALL_CT, "method": method}


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for seed in range(SUBJECTS):
        np.savez(folder / f"patient-{seed}.npz", hu=phantoms(1, seed=seed))
    return folder


def with_scanner(tables, **scanner):
    return {**tables, "scanner": {**tables["scanner"], **scanner}}


def measured(images, tables, folder):
    """Scans as a scanner would give them: with no truth."""
    files = proxedge.simulate(images, protocol=tables, out=folder.with_name("simulated"))
    for file in files:
        write_scan(folder / file.name, replace(read_scan(file), truth=None, origin="measured"))
    return sorted(folder.iterdir())


@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_images_are_simulated_and_sampled_once(images, protocol, tmp_path, capsys, monkeypatch):
    settings = {**LEVELS, "protocol": protocol, "out": tmp_path / "c.npz"}
    certificate = proxedge.calibrate(images, **settings)
    assert "Reconstructing 5 slices takes" in capsys.readouterr().err
    assert (certificate["origin"], certificate["undersampled"]) == ("simulated", False)
    assert certificate["training_checked"]
    results = tmp_path / "c-work" / "results"
    assert proxedge.calibrate(results, **LEVELS, out=tmp_path / "d.npz") == certificate

    (results / "patient-2.npz").unlink()
    sampled, estimates = set(), Reconstructor.estimates

    def watched(self, blocks, *rest):
        blocks = list(blocks)
        sampled.update(block.data.tobytes() for block in blocks)
        return estimates(self, blocks, *rest)

    monkeypatch.setattr(Reconstructor, "estimates", watched)
    assert proxedge.calibrate(images, **settings) == certificate
    assert len(sampled) == 1


def test_a_dry_run_says_what_is_needed_and_writes_nothing(images, protocol, tmp_path):
    settings = {"epsilon": 0.1, "delta": 0.1, "protocol": protocol, "out": tmp_path / "c.npz"}
    report = proxedge.calibrate(images, **settings, dry_run=True)
    assert (report["subjects"], report["subjects_needed"], report["enough"]) == (5, 25, False)
    assert report["seconds"] > 0
    assert "too few" in describe_certificate(report)
    assert list(tmp_path.iterdir()) == [images]


@pytest.mark.parametrize(
    ("name", "pixels", "options", "message"),
    [
        (
            "carol",
            phantoms(1, seed=50),
            {},
            "carol.npz shows a subject that the model was trained on",
        ),
        ("dave", phantoms(1, seed=50), {}, "dave.npz shows a subject"),
        ("renamed", TRAINED_ON, {}, "renamed.npz shows a subject"),
        ("twin", phantoms(1, seed=1), {}, "'patient-1' and 'twin' share a slice"),
        ("new", phantoms(1, seed=50), {"epsilon": 0.05}, "Too few subjects: for"),
        ("new", phantoms(1, seed=50), {"tissues": [3]}, "have any label 3"),
        (
            "new",
            phantoms(1, seed=50),
            {"protocol": {"scanner": {"kind": "ct-image"}}},
            "adds no noise",
        ),
    ],
)
def test_a_doomed_run_is_refused_before_sampling(images, protocol, name, pixels, options, message):
    np.savez(images / f"{name}.npz", hu=pixels)
    settings = {**LEVELS, "protocol": protocol, "out": images.parent / "c.npz"} | options
    with pytest.raises(ProxedgeError, match=message):
        proxedge.calibrate(images, **settings)
    assert list(images.parent.iterdir()) == [images]


def test_a_result_says_if_the_model_was_trained_on_its_renamed_subject(protocol, tmp_path):
    larger = {**protocol, "image": {"size": 64, "pixel_mm": 4.0}}
    np.savez(tmp_path / "renamed.npz", hu=TRAINED_ON)
    scans = proxedge.simulate(tmp_path / "renamed.npz", protocol=larger, out=tmp_path / "scans")
    (result,) = proxedge.reconstruct(scans, protocol=larger, out=tmp_path / "results")
    assert read_result(result).record["subject_seen_in"] == "training"


def test_images_without_a_protocol_are_told_to_add_one(images):
    with pytest.raises(ProxedgeError, match="add --protocol"):
        proxedge.calibrate(images, **LEVELS, out=images.parent / "c.npz")


@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_full_ct_scans_are_undersampled_and_cover_a_sparse_scan(images, protocol, tmp_path):
    full = measured(images, with_scanner(SMALL_CT, views=60), tmp_path / "full")
    out = tmp_path / "c.npz"
    certificate = proxedge.calibrate(full, **LEVELS, protocol=protocol, out=out)
    assert (certificate["origin"], certificate["undersampled"]) == ("measured", True)
    assert "undersampled afterwards" in describe_certificate(certificate)
    kept = read_scan(tmp_path / "c-work" / "scans" / full[0].name)
    assert np.array_equal(kept.data, np.asarray(read_scan(full[0]).data)[:, ::5])
    fbp = {**with_scanner(SMALL_CT, views=60), "method": {"name": "direct", "filter": "ramp"}}
    expected = proxedge.reconstruct_array(np.asarray(read_scan(full[0]).data), protocol=fbp)
    assert np.array_equal(kept.truth, expected.image)

    sparse = measured(images / "patient-0.npz", SMALL_CT, tmp_path / "sparse")
    (new,) = proxedge.reconstruct(sparse, protocol=protocol, calibration=out, out=tmp_path / "new")
    assert read_result(new).record["calibration"]["covered"]


@pytest.mark.parametrize(
    ("scanner", "message"),
    [
        ({"views": 14}, "has 14 views and the protocol keeps 12"),
        ({"views": 60, "arc_deg": 90}, "do not include"),
    ],
)
def test_a_ct_scan_that_gives_no_truth_is_refused(images, tmp_path, scanner, message):
    (file,) = measured(images / "patient-0.npz", with_scanner(SMALL_CT, **scanner), tmp_path / "in")
    with pytest.raises(ProxedgeError, match=message):
        undersampled(read_scan(file), load_protocol(SMALL_CT))


def test_full_k_space_is_undersampled_as_the_protocol_would_measure_it(tmp_path):
    image, sparse = (phantoms(1) + 1024) / 1000, with_scanner(MRI, acceleration=2)
    np.savez(path := tmp_path / "a.npz", magnitude=image)
    full, direct = (
        read_scan(measured(path, t, tmp_path / n)[0]) for n, t in (("f", MRI), ("s", sparse))
    )
    kept = undersampled(full, load_protocol(sparse))
    assert np.array_equal(kept.mask, direct.mask)
    assert np.array_equal(kept.data, np.asarray(full.data) * direct.mask)
    assert np.abs(np.asarray(kept.truth) - image).mean() < 0.03
    with pytest.raises(ProxedgeError, match="sampled, so it gives no truth"):
        undersampled(direct, load_protocol(with_scanner(MRI, acceleration=3)))
