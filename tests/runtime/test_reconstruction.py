import subprocess
import sys

import numpy as np
import pytest

from proxedge import ProxedgeError
from proxedge.files.native.models import model_path, read_model
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.methods.admm import Admm
from proxedge.runtime.methods.pgd import Pgd
from proxedge.runtime.methods.tv import TotalVariation
from proxedge.runtime.models.manifest import Check
from proxedge.runtime.models.model import Model
from proxedge.runtime.protocol import Protocol
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack
from tests.toys import TRACED, gaussian_model, phantoms, run_slices, small_protocol

METHODS = {
    "tv": small_protocol("tv", steps=30),
    "pgd": small_protocol("pgd", model="ct-lpn"),
    "admm": small_protocol("admm", model="ct-lpn"),
    "diffusion": small_protocol("diffusion", model="ct-diffusion", samples=3, alpha=0.5),
}


def denoised(noisy, noise_std, method, model, units="image"):
    tables = {"scanner": {"kind": "identity", "noise_std": noise_std}, "method": method}
    scan = Scan(Stack.of(noisy), "measurements", image={"units": units})
    return run_slices(tables, scan, model)[0]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_beats_fbp(run, scan, method):
    def error(tables):
        return np.std([one.image for one in run(tables)] - np.asarray(scan.truth))

    assert error(METHODS[method]) < 0.7 * error(small_protocol("direct"))


@pytest.mark.parametrize("method", METHODS)
def test_a_whole_traced_reconstruction_matches_numpy(run, method):
    for host, traced in zip(run(METHODS[method]), run(METHODS[method], TRACED), strict=True):
        assert traced.image.dtype == host.image.dtype == np.float32
        # 1 HU is 5e-4 of the range: rounding differences grow over tens of nonlinear steps.
        np.testing.assert_allclose(traced.image, host.image, atol=1)


@pytest.mark.parametrize("method", METHODS)
def test_a_slice_depends_on_neither_its_neighbours_nor_the_threads(run, method):
    together = run(METHODS[method], Engine(threads=3))
    (alone,) = run(METHODS[method], slices=slice(1, 2))
    np.testing.assert_allclose(alone.image, together[1].image, atol=0.1)


def test_an_iterative_result_carries_the_direct_image(run):
    (iterated,), (direct,) = (
        run(small_protocol(name), slices=slice(1)) for name in ("tv", "direct")
    )
    np.testing.assert_allclose(iterated.direct, direct.image, atol=0.01)


def test_samples_differ_and_a_seed_repeats_them(run):
    first, again, other = (run(METHODS["diffusion"], seed=seed)[0] for seed in (1, 1, 2))
    assert np.median(first.upper - first.lower) > 0
    assert (first.lower <= first.image + 1e-3).all()
    np.testing.assert_array_equal(first.lower, again.lower)
    assert not np.array_equal(first.lower, other.lower)


@pytest.mark.parametrize("method", [{"name": "tv"}, {"name": "pgd", "model": "ct-lpn"}])
@pytest.mark.parametrize("factor", [2000, 1e-6])
def test_the_prior_s_strength_does_not_depend_on_units(lpn, method, factor):
    noisy = phantoms(1) / 1000 + 1 + np.random.default_rng(0).normal(0, 0.05, (1, 32, 32))
    plain = denoised(noisy, 0.05, method, lpn, "magnitude").image
    scaled = denoised(noisy * factor, 0.05 * factor, method, lpn, "magnitude").image
    assert np.std(plain - noisy) > 0.02
    np.testing.assert_allclose(scaled / factor, plain, atol=1e-4)


def test_the_network_s_range_does_not_change_the_posterior():
    noisy = np.full((1, 16, 16), 0.7, np.float32)
    method = {"name": "diffusion", "model": "toy"}
    means = [
        denoised(noisy, 0.05, method, gaussian_model(0.5, 0.05, ends)).image
        for ends in [(0, 1), (-1, 1)]
    ]
    np.testing.assert_allclose(*means, atol=1e-5)
    assert means[0].mean() == pytest.approx(0.6, abs=0.04)


def test_a_model_of_the_wrong_kind_is_refused(scan):
    protocol = Protocol.from_tables(METHODS["pgd"]).resolved(scan)
    with pytest.raises(ProxedgeError, match='Set name = "diffusion"'):
        run_slices(protocol, scan, read_model(model_path("ct-diffusion")))


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (Pgd(model="m"), None),
        (Admm(model="m"), None),
        (Pgd(model="m", step=1.5), "step = 1.5"),
        (Pgd(model="m", steps=5, warm_up=5), "warm-up"),
        (Admm(model="m", rho=0.5), "rho = 0.5"),
        (TotalVariation(), "method is tv"),
    ],
)
def test_the_record_says_whether_the_theorem_covers_a_run(lpn, method, reason):
    verdict = (method.replace(model=lpn) if method.models else method).theorem()
    assert verdict["covered"] == (reason is None)
    assert (reason or "by construction") in verdict["reason"]


def test_probes_alone_never_give_cover(lpn):
    checks = lpn.manifest.checks | {"convex": Check(holds=True, by="probe")}
    verdict = Pgd(
        model=Model(lpn.proto, lpn.manifest.model_copy(update={"checks": checks}))
    ).theorem()
    assert not verdict["covered"]
    assert "convex" in verdict["reason"]


def test_reconstructing_never_imports_torch():
    program = (
        "import sys, numpy, proxedge, proxedge.cli;"
        f"proxedge.reconstruct_array(numpy.ones((12, 48)), protocol={METHODS['pgd']});"
        "assert 'onnxruntime' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
