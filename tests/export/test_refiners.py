import numpy as np
import pytest
import torch

import proxedge
from proxedge import ProxedgeError
from proxedge.export.training import rounds
from proxedge.export.training.checkpoints import read_checkpoint
from proxedge.export.training.soap import Soap
from proxedge.workflows.recipes import load_protocol
from tests.toys import SMALL_CT, phantoms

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
    assert (described["kind"], described["format"]) == ("refiner", 3)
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


@pytest.fixture
def bodies(tmp_path):
    (tmp_path / "ct").mkdir()
    for seed in range(4):
        np.savez(tmp_path / "ct" / f"{seed}.npz", hu=phantoms(3, 48, seed), pixel_mm=8.0)
    return tmp_path / "ct"


DIRECT = SMALL_CT | {"image": {"size": [28, 32], "pixel_mm": 8.0, "fit": "crop"}}
ROUNDS = {"rounds": 2, "examples": 1, "width": 8, "batch": 4, "patch": 16, "device": "cpu"}


def test_a_site_trains_exports_and_uses_rounds_after_direct(bodies, tmp_path):
    options = ROUNDS | {"protocol": DIRECT, "steps": 60, "learning_rate": 0.003}
    trained = proxedge.train("refiner", bodies, out=tmp_path / "r.pt", **options)
    untrained = proxedge.train("refiner", bodies, out=tmp_path / "u.pt", **options | {"steps": 1})
    assert trained["validation_psnr"] > untrained["validation_psnr"] + 0.3
    described = proxedge.export_model(tmp_path / "r.pt", out=tmp_path / "r.onnx")
    assert (described["rounds"], described["checks"]["parity_of_rounds"]["holds"]) == (2, True)
    assert described["provenance"]["data"]["range"]["solver"] == ["direct"]
    (scan,) = proxedge.simulate(bodies / "0.npz", protocol=DIRECT, out=tmp_path / "scan.npz")
    method = {"name": "direct", "refiner": tmp_path / "r.onnx"}
    refined, plain = (proxedge.Pipeline(x).run(scan) for x in (DIRECT | {"method": method}, DIRECT))
    assert proxedge.score(refined)["rmse"] < proxedge.score(plain)["rmse"]


def test_rounds_on_slices_cones_and_helices_resume_to_the_same_weights(
    bodies, tmp_path, monkeypatch
):
    cone = {"kind": "ct-cone", "source_to_axis_mm": 600, "source_to_detector_mm": 900}
    protocols = [
        DIRECT | {"method": {"name": "pgd", "model": "ct-lpn", "steps": 2}},
        {
            "scanner": cone | {"views": 8, "photons": 1e4},
            "image": {"size": 16, "pixel_mm": 24.0, "slices": 3, "slice_mm": 24.0},
        },
        {
            "scanner": cone | {"kind": "ct-helical", "views": 12, "rows": 2, "photons": 1e4},
            "image": {"size": 16, "pixel_mm": 8.0, "slices": 2, "slice_mm": 8.0, "fit": "crop"},
        },
    ]
    options = ROUNDS | {"protocol": protocols, "steps": 6}
    proxedge.train("refiner", bodies, out=tmp_path / "whole.pt", **options)
    next_loss = rounds.RoundTrainer._next_loss

    def interrupted(trainer, fraction):
        if trainer.step == 3:
            raise KeyboardInterrupt
        return next_loss(trainer, fraction)

    with monkeypatch.context() as patch:
        patch.setattr(rounds.RoundTrainer, "_next_loss", interrupted)
        patch.setattr("proxedge.workflows.commands.train._SAVE_EVERY_S", -1)
        with pytest.raises(KeyboardInterrupt):
            proxedge.train("refiner", bodies, out=tmp_path / "broken.pt", **options)
    assert read_checkpoint(tmp_path / "broken.pt")["step"] == 3
    proxedge.train("refiner", bodies, out=tmp_path / "broken.pt", **options)
    whole, resumed = (read_checkpoint(tmp_path / f"{name}.pt") for name in ("whole", "broken"))
    torch.testing.assert_close(resumed["weights"], whole["weights"], rtol=0, atol=0)
    assert len(whole["data"]["range"]["solver"]) == 2


def test_the_gradient_goes_through_the_operator():
    operator = load_protocol(SMALL_CT).geometry().operator
    x, direction = torch.randn(2, 1, 32, 32, generator=torch.Generator().manual_seed(0))

    def energy(image):
        return rounds._Operators([operator]).gram(image).square().sum()

    (gradient,) = torch.autograd.grad(energy(x.requires_grad_()), x)
    slope = (energy(x + direction) - energy(x - direction)) / 2  # exact, for a quadratic
    assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=1e-3)


def test_soap_solves_a_problem_that_is_too_ill_conditioned_for_adam():
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator)).Q
    mixing, wanted = (
        torch.logspace(0, -2, 8)[:, None] * turn,
        torch.randn(8, 8, generator=generator),
    )

    def error_of(kind):
        optimiser = kind([weight := torch.zeros(8, 8, requires_grad=True)])
        for step in range(200):
            optimiser.param_groups[0]["lr"] = 0.2 * (1 - step / 200)
            optimiser.zero_grad()
            (mixing @ (weight - wanted).T).square().mean().backward()
            optimiser.step()
        return (weight - wanted).square().mean().item()

    assert error_of(Soap) < 1e-3 < 0.1 < error_of(torch.optim.Adam)


@pytest.mark.parametrize(
    ("kind", "count", "protocol", "words"),
    [
        ("refiner", 0, MRI, "--rounds must be from 1"),
        ("lpn", 3, None, "only to a refiner"),
        ("refiner", 3, MRI | {"scanner": MRI["scanner"] | {"coils": 2}}, "more than a grey image"),
    ],
)
def test_what_cannot_take_rounds_is_named(images, tmp_path, kind, count, protocol, words):
    with pytest.raises(ProxedgeError, match=words):
        proxedge.train(kind, images, out=tmp_path / "r.pt", protocol=protocol, rounds=count)
