import numpy as np
import pytest
import torch

import proxedge
from proxedge.export.training.checkpoints import read_checkpoint
from proxedge.export.training.loop import Trainer
from proxedge.files.native.models import read_model
from proxedge.files.subjects import subject_of
from proxedge.workflows.commands import train as workflow
from proxedge.workflows.site.provenance import seen_by
from tests.toys import phantoms, small_protocol


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for index in range(4):
        np.savez(folder / f"{index}.npz", hu=phantoms(2, 72, index), subject=f"s{index % 3}")
    return folder


@pytest.mark.parametrize(("kind", "method"), [("lpn", "pgd"), ("diffusion", "diffusion")])
@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_training_learns_and_its_export_reconstructs(images, tmp_path, kind, method):
    scores = [
        proxedge.train(kind, images, out=tmp_path / f"{steps}.pt", steps=steps, batch=2)
        for steps in (1, 60)
    ]
    assert scores[1]["validation_psnr"] > scores[0]["validation_psnr"] + 0.2
    model = tmp_path / "model.onnx"
    report = proxedge.export_model(tmp_path / "60.pt", out=model, credit="Phantoms")
    assert (report["vjp"], report["provenance"]["credit"]) == (kind == "diffusion", "Phantoms")
    data = report["provenance"]["data"]
    listed = data["training_subjects"] + data["validation_subjects"]
    assert sorted(listed) == sorted(map(subject_of, ["s0", "s1", "s2"]))
    assert str(tmp_path).encode() not in model.read_bytes()
    assert b"site-packages" not in model.read_bytes()
    protocol = small_protocol(method, model=str(model), steps=4)
    result = proxedge.reconstruct_array(np.ones((12, 48)), protocol=protocol)
    assert result.record["theorem"]["covered"] == (kind == "lpn")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("lpn", {"network": "icnn"}),
        ("lpn", {"channels": 3}),
        ("diffusion", {"channels": 3, "sigma": 0.3}),
    ],
)
def test_other_networks_learn_and_export_and_keep_a_log(tmp_path, kind, options):
    for seed in range(2):
        grey = np.clip(phantoms(2, 48, seed) / 2000 + 0.5, 0, 1)
        np.savez(tmp_path / f"{seed}.npz", image=np.stack([grey, grey**2, 1 - grey], 1))
    out, small = tmp_path / "net.pt", {"steps": 40, "batch": 2, "width": 8, "patch": 32}
    proxedge.train(kind, tmp_path, out=out, **small, **options)
    log = np.genfromtxt(tmp_path / "net.log.csv", delimiter=",", names=True)
    assert log["step"].tolist() == [10, 20, 30, 40]
    assert log["validation_db"][-1] > log["validation_db"][0]
    assert (tmp_path / "net.log.png").read_bytes().startswith(b"\x89PNG")
    report = proxedge.export_model(out, out=tmp_path / "net.onnx")
    assert report["channels"] == options.get("channels", 1)
    assert not report.get("unproven")


def test_a_resumed_run_ends_as_an_unbroken_one(images, tmp_path, monkeypatch):
    def train(name, **options):
        proxedge.train("lpn", images, out=tmp_path / name, steps=6, batch=2, **options)
        return read_checkpoint(tmp_path / name)["weights"]

    def interrupted(self, run=Trainer.run):
        yield from (loss for _, loss in zip(range(3), run(self), strict=False))
        raise KeyboardInterrupt

    whole = train("whole.pt")
    with monkeypatch.context() as patch:
        patch.setattr(workflow, "_SAVE_EVERY_S", -1)
        patch.setattr(Trainer, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train("broken.pt")
    assert read_checkpoint(tmp_path / "broken.pt")["step"] == 3
    torch.testing.assert_close(train("broken.pt"), whole, atol=0, rtol=0)
    assert not torch.equal(train("other.pt", seed=1)["filters"], whole["filters"])
    with pytest.raises(proxedge.ProxedgeError, match="other images or settings"):
        train("whole.pt", seed=1)
    train("further.pt", start_from=tmp_path / "whole.pt")
    assert read_checkpoint(tmp_path / "further.pt")["earlier"][0]["step"] == 6


def test_one_subject_cannot_be_split(images, tmp_path):
    with pytest.raises(proxedge.ProxedgeError, match="at least two subjects"):
        proxedge.train("lpn", [images / "0.npz", images / "3.npz"], out=tmp_path / "x.pt")
    assert not list(tmp_path.iterdir())


def test_a_pickled_object_is_never_loaded(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pt")
    with pytest.raises(proxedge.ProxedgeError, match="never unpickled"):
        proxedge.export_model(tmp_path / "whole.pt", out=tmp_path / "x.onnx")


def test_a_run_that_diverged_is_not_passed_off_as_trained_and_can_be_retried(images, tmp_path):
    options = {"out": tmp_path / "x.pt", "steps": 3, "batch": 1}
    with pytest.raises(proxedge.ProxedgeError, match="Lower --learning-rate"):
        proxedge.train("lpn", images, learning_rate=1e9, **options)
    with pytest.warns(UserWarning, match="stopped after 0 of 3 steps"):
        proxedge.export_model(options["out"], out=tmp_path / "x.onnx")
    proxedge.train("lpn", images, **options)
    assert read_checkpoint(options["out"])["step"] == 3


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("x.pt", {"device": "gpu"}, "Cannot train on 'gpu'"),
        ("x.pt", {"sigma": 60}, "0.03 is 60 HU"),
        ("x.pt", {"seed": 2**70}, "seed"),
        ("x.pt", {"patch": 50}, "multiple of 16"),
        ("x.pt", {"width": 0}, "--width"),
        ("x.pt", {"channels": 3}, "is grey"),
        ("x.onnx", {}, r"Name a \.pt file"),
        ("", {}, r"Name a \.pt file"),
    ],
)
def test_bad_settings_are_refused_before_training(images, tmp_path, name, options, message):
    with pytest.raises(proxedge.ProxedgeError, match=message):
        proxedge.train("lpn", images, out=tmp_path / name, steps=1, **options)
    assert not list(tmp_path.iterdir())


def test_a_stripped_checkpoint_is_named(tmp_path):
    torch.save({"proxedge_checkpoint": 1, "weights": {}}, tmp_path / "x.pt")
    with pytest.raises(proxedge.ProxedgeError, match="lost its recipe"):
        proxedge.export_model(tmp_path / "x.pt", out=tmp_path / "x.onnx")


def test_no_checkpoint_or_model_names_a_subject_and_the_site_still_knows_them(tmp_path):
    names, site, run = ["Smithers_MRN1", "Jones_MRN2"], tmp_path / "site", tmp_path / "m.pt"
    site.mkdir()
    for seed, name in enumerate(names):
        np.savez(site / f"{name}.npz", hu=phantoms(1, 72, seed))
    options = {"steps": 1, "batch": 1, "width": 8}
    proxedge.train("lpn", site, out=run, **options)
    assert b"_MRN" not in run.read_bytes()

    as_of_release_0_2 = torch.load(run)
    by_name = {subject_of(name): name for name in names}
    for key in ("training_subjects", "validation_subjects"):
        as_of_release_0_2["data"][key] = [by_name[x] for x in as_of_release_0_2["data"][key]]
    torch.save(as_of_release_0_2, run)
    proxedge.export_model(run, out=tmp_path / "m.onnx")
    proxedge.train("lpn", site, out=tmp_path / "next.pt", start_from=run, **options)
    proxedge.train("lpn", site, out=run, **options)
    for file in ("m.onnx", "next.pt", "m.pt"):
        assert b"_MRN" not in (tmp_path / file).read_bytes()
    models = [read_model(tmp_path / "m.onnx")]
    assert {seen_by(models, name, ()) for name in names} == {"training", "validation"}
    assert seen_by(models, "Kim_MRN3", ()) == "neither"
