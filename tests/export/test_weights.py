import argparse
import io
import os

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.optim.swa_utils import AveragedModel

from proxedge import ProxedgeError, inspect
from proxedge.export.weights import load_weights, read_weights
from tests.export.networks import denoiser

WANTED, OTHER = denoiser(1).state_dict(), denoiser(2).state_dict()
PARAMETERS = {name: WANTED[name] for name, _ in denoiser().named_parameters()}
BUFFERS = {name: x for name, x in WANTED.items() if name not in PARAMETERS}


def prefixed(prefix, state):
    return {prefix + name: x for name, x in state.items()}


def loaded(path, key=None):
    network = denoiser()
    return load_weights(network, read_weights(path), key, path), network.state_dict()


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (WANTED, "."),
        (prefixed("_orig_mod.module.", WANTED), "."),
        ({name: x.double() for name, x in WANTED.items()}, "."),
        (AveragedModel(denoiser(1)).state_dict(), "."),
        ({"net": WANTED, "best": np.float64(31), "args": argparse.Namespace(lr=1)}, "net"),
        ({"state_dict": prefixed("model.", WANTED), "epoch": 3}, "state_dict.model"),
        ({"params": OTHER, "params_ema": WANTED}, "params_ema"),
        ({"schema": OTHER, "EMA": prefixed("module.", WANTED)}, "EMA"),
        (OTHER | prefixed("ema_model.", WANTED), "ema_model"),
        ({"model": OTHER | BUFFERS, "ema": PARAMETERS}, "ema"),
        (
            {"model": OTHER | BUFFERS, "ema": {"shadow_params": list(PARAMETERS.values())}},
            "ema.shadow_params",
        ),
        ({"model": OTHER | BUFFERS, "ema_params": list(PARAMETERS.values())}, "ema_params"),
        (
            prefixed("model.", OTHER | BUFFERS)
            | {"model_ema." + name.replace(".", ""): x for name, x in PARAMETERS.items()}
            | {"model_ema.decay": torch.tensor(0.99)},
            "model_ema",
        ),
        ({"ema": {"online_model": OTHER, "ema_model": WANTED}}, "ema.ema_model"),
        ({"net": OTHER, "netEMA": WANTED}, "netEMA"),
        ({"net": WANTED, "ema_loss": torch.ones(1)}, "net"),
        ([WANTED, {"state": {0: {"exp_avg": torch.ones(3)}}}, 7], "0"),
    ],
)
def test_state_dicts_as_people_save_them(tmp_path, content, key):
    torch.save(content, tmp_path / "w.pth")
    used, state = loaded(tmp_path / "w.pth")
    assert used == key
    torch.testing.assert_close(state, WANTED, atol=0, rtol=0)


def test_safetensors_and_npz(tmp_path):
    save_file(prefixed("module.", WANTED), tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", note="text", **{name: x.numpy() for name, x in WANTED.items()})
    for name in ("w.safetensors", "w.npz"):
        torch.testing.assert_close(loaded(tmp_path / name)[1], WANTED, atol=0, rtol=0)


def test_two_different_copies_need_a_key(tmp_path):
    torch.save({"teacher": WANTED, "student": OTHER}, tmp_path / "w.pt")
    for key in (None, "pupil"):
        with pytest.raises(ProxedgeError, match=r"under teacher, student\. Choose"):
            loaded(tmp_path / "w.pt", key)
    torch.testing.assert_close(loaded(tmp_path / "w.pt", "teacher")[1], WANTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({name: x for name, x in WANTED.items() if name != "2.bias"}, r"lacks 2\.bias"),
        (PARAMETERS, r"lacks 1\.running_mean"),
        (WANTED | {"3.weight": torch.ones(1)}, r"no place for 3\.weight"),
        (WANTED | {"0.bias": torch.ones(5)}, r"0\.bias has shape \[5\], not \[4\]"),
        (WANTED | {"0.bias": torch.full((4,), torch.nan)}, "not finite"),
        ({}, "it is empty"),
    ],
)
def test_weights_that_do_not_fit_are_named(tmp_path, content, message):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(ProxedgeError, match=message):
        loaded(tmp_path / "w.pt")


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors", "w.npz"])
@pytest.mark.parametrize("length", [0, 200])
def test_a_cut_file_is_named(tmp_path, name, length):
    torch.save(WANTED, whole := io.BytesIO())
    (tmp_path / name).write_bytes(whole.getvalue()[:length])
    with pytest.raises(ProxedgeError, match="damaged"):
        read_weights(tmp_path / name)


def test_an_average_that_does_not_fit_is_not_passed_over(tmp_path):
    torch.save({"net": WANTED, "ema": {"0.weight": OTHER["0.weight"]}}, tmp_path / "w.pt")
    with pytest.raises(ProxedgeError, match=r"running average.*--weights-key net"):
        loaded(tmp_path / "w.pt")
    torch.testing.assert_close(loaded(tmp_path / "w.pt", "net")[1], WANTED)


def test_a_pickle_that_would_run_code_is_named_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"net": WANTED, "extra": Payload()}, tmp_path / "w.pt")
    with pytest.raises(ProxedgeError, match=r"mkdir\), which are never unpickled"):
        read_weights(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def test_an_archive_of_no_arrays_is_empty(tmp_path):
    torch.save(WANTED, tmp_path / "w.npz")
    with pytest.raises(ProxedgeError, match="it is empty"):
        loaded(tmp_path / "w.npz")


@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
def test_inspect_sends_weights_to_export(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ProxedgeError, match="Run `proxedge export`"):
        inspect(tmp_path / name)
