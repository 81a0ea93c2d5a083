import numpy as np
import pytest

import proxedge
from proxedge import ProxedgeError
from tests.toys import phantoms

MRI = {
    "scanner": {"kind": "mri-cartesian", "acceleration": 3, "noise_std": 0.02},
    "image": {"size": 32},
    "method": {"name": "tv", "steps": 2},
}


@pytest.fixture
def images(tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(6):
        np.savez(tmp_path / "in" / f"{seed}.npz", magnitude=phantoms(3, seed=seed) / 1000 + 1.05)
    return tmp_path / "in"


def test_a_site_trains_exports_and_uses_its_own(images, tmp_path):
    options = {"protocol": MRI, "examples": 4, "steps": 120, "batch": 2, "device": "cpu"}
    summary = proxedge.train("refiner", images, out=tmp_path / "r.pt", **options)
    assert summary["validation_psnr"] > 0.05
    described = proxedge.export_model(tmp_path / "r.pt", out=tmp_path / "r.onnx")
    assert (described["kind"], described["format"]) == ("refiner", 2)
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "in",
        "r.log.csv",
        "r.log.png",
        "r.onnx",
        "r.pt",
    ]
    (scan,) = proxedge.simulate(images / "0.npz", protocol=MRI, out=tmp_path / "scan.npz")
    refined = MRI | {"method": MRI["method"] | {"refiner": tmp_path / "r.onnx"}}
    result = proxedge.Pipeline(refined).run(scan)
    assert (result.lower < result.upper).all()
    assert result.record["subject_seen_in"] in ("training", "validation")


@pytest.mark.parametrize(
    ("kind", "protocol", "words"),
    [
        ("refiner", None, "needs --protocol"),
        ("lpn", MRI, "no other kind"),
        ("refiner", MRI | {"method": {"name": "direct"}}, "follows one run"),
    ],
)
def test_what_cannot_be_trained_is_named(images, tmp_path, kind, protocol, words):
    with pytest.raises(ProxedgeError, match=words):
        proxedge.train(kind, images, out=tmp_path / "r.pt", protocol=protocol)
