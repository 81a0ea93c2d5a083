import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxedge import ProxedgeError
from proxedge.runtime.engine.devices import Engine
from proxedge.runtime.mri.coils import centre_of, espirit, ring_of_coils
from proxedge.runtime.mri.masked import centred_fourier
from proxedge.runtime.protocol import Protocol, fingerprint
from proxedge.runtime.scan import Scan
from proxedge.runtime.simulation import simulate_scan
from proxedge.runtime.stack import Stack
from tests.toys import HOST, phantoms, run_slices

IMAGES = np.maximum(phantoms(3, 32) / 1000 + 1, 0)
DIRECT, TV, PGD = {"name": "direct"}, {"name": "tv"}, {"name": "pgd", "model": "mr-lpn"}


def protocol(method=DIRECT, image=None, **scanner):
    scanner = {"kind": "mri-cartesian", **scanner}
    return Protocol.from_tables({"scanner": scanner, "image": image or {}, "method": method})


def simulated(images=IMAGES[:1], **scanner):
    return simulate_scan(images, "magnitude", protocol(**scanner))


def scan_of(kspace, **fields):
    return Scan(Stack.of(np.asarray(kspace)), "kspace", **fields)


def resolved(scan, **options):
    given = protocol(**options)
    return given.resolved(scan)


def results(scan, method, engine=HOST, **options):
    return run_slices(protocol(method, **options), scan, None, engine)


def images(scan, method, **options):
    return np.stack([one.image for one in results(scan, method, **options)])


def error(values, truth=IMAGES[:1]):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


def kspace_of(coil_images):
    axes = (-2, -1)
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(coil_images, axes), norm="ortho"), axes)


@given(st.integers(4, 9), st.integers(4, 9))
def test_the_transform_is_the_centred_unitary_dft(rows, columns):
    x = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    np.testing.assert_allclose(centred_fourier(np.ones(x.shape))(x), kspace_of(x), atol=1e-5)


def test_espirit_finds_the_coils():
    maps = ring_of_coils(6, (32, 31))
    image = IMAGES[0, :, :31]
    found = espirit(kspace_of(maps * image)[:, 8:24, 7:23].astype(np.complex64), image.shape)
    assert np.abs((found.conj() * maps).sum(0))[image > 0.3].min() > 0.9995


def test_tissue_at_opposite_edges_does_not_mix_their_maps():
    maps = ring_of_coils(8, (64, 64))
    found = espirit(kspace_of(maps)[:, 20:44, 20:44].astype(np.complex64), (64, 64))
    assert np.abs((found.conj() * maps).sum(0)).min() > 0.98


def test_the_centre_is_the_block_that_is_fully_sampled():
    mask = np.zeros((40, 31), bool)
    mask[:, 11:20] = mask[:, ::2] = True
    assert centre_of(mask) == (slice(8, 32), slice(10, 21))


@pytest.mark.parametrize("coils", [1, 4])
def test_full_sampling_gives_the_magnitude_back(coils):
    np.testing.assert_allclose(images(simulated(coils=coils), DIRECT), IMAGES[:1], atol=1e-5)


@pytest.mark.parametrize("scanner", [{}, {"coils": 4}, {"coils": 4, "maps": "given"}], ids=str)
def test_the_lpn_beats_zero_filling(scanner):
    scan = simulated(acceleration=2.5, pattern="points", noise_std=0.005, **scanner)
    assert error(images(scan, PGD)) < 0.8 * error(images(scan, DIRECT))


def test_a_sharp_change_of_phase_costs_no_signal():
    phase = np.ones((32, 32), complex)
    phase[14:17, 14:17] = 1j
    scan = scan_of(kspace_of(ring_of_coils(4, (32, 32)) * IMAGES[0] * phase)[None])
    patch = images(scan, PGD, noise_std=0.001)[0, 14:17, 14:17]
    np.testing.assert_allclose(patch, IMAGES[0, 14:17, 14:17], rtol=0.03)


@pytest.mark.parametrize("method", [DIRECT, TV], ids=str)
def test_given_maps_need_not_be_normalised(method):
    maps = ring_of_coils(4, (32, 32))[None] * np.linspace(200, 900, 32)
    scan = scan_of(kspace_of(maps * IMAGES[0]), maps=Stack.of(maps))
    assert error(images(scan, method, noise_std=0)) < 0.01


@pytest.mark.parametrize("noise_std", [0.01, None])
def test_the_prior_s_strength_is_not_tied_to_the_units_of_k_space(noise_std):
    kspace = np.asarray(simulated(coils=4, acceleration=2, noise_std=0.01).data)
    plain, *others = (
        images(scan_of(kspace * factor), PGD, noise_std=noise_std and noise_std * factor) / factor
        for factor in (1, 2000, 1e-6, 1e12)
    )
    for other in others:
        np.testing.assert_allclose(other, plain, atol=1e-3)


def test_noise_is_estimated_from_the_edge_of_k_space():
    scan = simulated(coils=8, acceleration=2, noise_std=0.2)
    assert results(scan, TV)[0].record["noise_std"] == pytest.approx(0.2, rel=0.1)


def test_lines_that_were_not_acquired_are_not_measured_zeros():
    full = kspace_of(IMAGES[:1, None])
    partial = scan_of(full * (np.arange(32) >= 10)[:, None])
    assert resolved(partial).scanner.mask.array.all(1).tolist() == [False] * 10 + [True] * 22
    as_zeros = replace(partial, mask=np.ones((32, 32), bool))
    found, fooled = (images(x, TV, noise_std=0) for x in (partial, as_zeros))
    assert error(found) < 0.3 * error(fooled)


def test_a_peak_far_from_the_centre_is_warned_of():
    with pytest.warns(UserWarning, match=r"peaks at \(8, 16\)"):
        protocol().open(scan_of(np.roll(kspace_of(IMAGES[:1, None]), -8, -2)))


def test_an_image_that_was_not_shifted_before_its_transform_is_warned_of(recwarn):
    protocol().open(scan_of(kspace_of(IMAGES[:1, None])))
    assert not recwarn
    with pytest.warns(UserWarning, match="image's corners"):
        protocol().open(scan_of(np.fft.fftshift(np.fft.fft2(IMAGES[0]))[None, None]))


def test_slices_that_were_read_as_coils_are_named():
    with pytest.raises(ProxedgeError, match=r"\[slices, 1, rows, columns\]"):
        resolved(scan_of(kspace_of(IMAGES[None])), coils=1)


@pytest.mark.parametrize("shape", [(2, 8, 6), (2, 3, 8, 6)])
@pytest.mark.parametrize("stated", [False, True])
def test_a_mask_is_not_applied_along_the_wrong_axis(shape, stated):
    columns = np.array([0, 1, 1, 1, 1, 0])
    scan = scan_of(np.ones(shape), mask=columns) if stated else scan_of(np.ones(shape) * columns)
    np.testing.assert_array_equal(resolved(scan).scanner.mask.array, np.tile(columns, (8, 1)))


@pytest.mark.parametrize(
    ("scan", "options", "message"),
    [
        (scan_of(np.zeros((2, 8, 6))), {}, "mask is empty"),
        (scan_of(np.ones((2, 8, 6)), mask=np.zeros(6)), {}, "mask is empty"),
        (scan_of(np.ones((2, 8, 6)), mask=np.ones((6, 8))), {}, r"mask has shape \(6, 8\)"),
        (scan_of(np.ones((1, 2, 8, 8)), mask=np.arange(8) % 2), {}, "centre of k-space is"),
        (scan_of(np.ones((1, 2, 8, 8))), {"maps": "given"}, "holds no 'maps'"),
        (scan_of(np.ones((1, 2, 8, 8)), maps=Stack.of(np.ones((1, 3, 8, 8)))), {}, "maps have"),
        (scan_of(np.ones((1, 2, 8, 8))), {"coils": 4}, "coils = 4, but the scan has 2"),
        (scan_of(np.ones((1, 2, 32, 32))), {"acceleration": 4}, "but the scan has 1"),
        (scan_of(np.ones((1, 2, 8, 8))), {"image": {"size": 9}}, "has only"),
        (scan_of(np.ones((1, 2, 8, 8))), {"mask": [1, 0]}, "Save it in the scan's file"),
        (scan_of(np.ones((1, 2, 8, 8))), {"image": {"channels": 3}}, "grey images"),
    ],
)
def test_an_unusable_scan_is_named(scan, options, message):
    with pytest.raises(ProxedgeError, match=message):
        results(scan, TV, **options)


def test_a_smaller_size_crops_the_image():
    cropped = images(replace(simulated(), image={}, truth=None), DIRECT, image={"size": [32, 21]})
    np.testing.assert_allclose(cropped, IMAGES[:1, :, 6:27], atol=1e-5)


def test_an_empty_slice_gives_an_empty_image():
    scan = simulated(IMAGES[:2] * [[[1]], [[0]]], coils=4, acceleration=2)
    assert np.abs(images(replace(scan, mask=None), PGD)[1]).max() < 1e-6


@pytest.mark.parametrize("pattern", ["random", "points"])
def test_a_pattern_has_the_acceleration_and_centre_asked_for(pattern):
    mask = simulated(acceleration=4, pattern=pattern, centre=6).mask
    assert mask.mean() == 0.25
    assert mask[13:19, 13:19].all()
    assert (mask == mask[0]).all() == (pattern == "random")


def test_the_fingerprint_holds_the_pattern_and_nothing_of_a_slice():
    def described(images, **options):
        scan = simulated(images, **{"coils": 4, "acceleration": 2} | options)
        return json.loads(json.dumps(resolved(scan).described()))

    first = described(IMAGES[:1])
    assert first == described(IMAGES[1:])
    assert first == protocol(image={"size": 32}, coils=4, acceleration=2).resolved().described()
    others = [{"pattern_seed": 1}, {"coils": 3}, {"maps": "given"}]
    assert len({fingerprint(first), *(fingerprint(described(IMAGES, **x)) for x in others)}) == 4


def test_one_graph_serves_slices_with_different_maps():
    scan, method = simulated(IMAGES, coils=4, acceleration=2, noise_std=0.01), TV | {"steps": 5}
    engine = Engine(threads=1, traced=True, memory=1)
    np.testing.assert_allclose(images(scan, method, engine=engine), images(scan, method), atol=1e-4)
    assert len(engine._loops) == 1


def test_the_brain_s_held_back_samples_are_predicted(shared_data):
    from benchmarks.mri_brain import held_back, load, ours, prediction_error

    kspace, mask = load()
    held = held_back(mask, seed=0)
    assert prediction_error(ours(kspace, mask & ~held, PGD), kspace, held) < 0.27  # SigPy: 0.28
