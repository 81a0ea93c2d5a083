import numpy as np
import pytest

import proxedge
from proxedge.errors import ProxedgeError
from proxedge.runtime.protocol import Protocol
from tests.toys import small_protocol


@pytest.mark.parametrize("name", ["pgd", "admm"])
def test_an_lpn_gives_samples_from_perturbed_data(run, name):
    tables = small_protocol(name, model="ct-lpn", steps=8)
    (plain,) = run(tables, slices=slice(1))
    tables["method"] |= {"samples": 7, "alpha": 0.25}
    first, again, other = (run(tables, slices=slice(1), seed=seed)[0] for seed in (0, 0, 1))
    assert (first.upper > first.lower).all()
    assert 0.5 < np.mean((first.lower < plain.image) & (plain.image < first.upper)) < 1
    np.testing.assert_array_equal(first.upper, again.upper)
    assert not np.array_equal(first.upper, other.upper)


def test_recording_the_objective_changes_neither_image_nor_fingerprint(scan):
    data, tables = np.asarray(scan.data)[0], small_protocol("pgd", model="ct-lpn", warm_up=0)
    plain = proxedge.reconstruct_array(data, protocol=tables)
    tables["method"]["objective"] = True
    recorded = proxedge.reconstruct_array(data, protocol=tables)
    np.testing.assert_array_equal(recorded.image, plain.image)
    assert recorded.record["fingerprint"] == plain.record["fingerprint"]
    (entry,) = recorded.record["slices"]
    assert len(entry["objective"]) == len(entry["residuals"]) == entry["steps"]
    assert (np.diff(entry["objective"]) < 0).all()


@pytest.mark.parametrize("sampler", ["edge-aware", "diffpir", "dds", "dps"])
def test_every_sampler_beats_the_direct_image_with_the_bundled_model(run, scan, sampler):
    tables = small_protocol(
        "diffusion", model="ct-diffusion", sampler=sampler, samples=3, alpha=0.5
    )
    (result,), truth = run(tables, slices=slice(1)), np.asarray(scan.truth)[0]
    assert np.std(result.image - truth) < 0.8 * np.std(result.direct - truth)


def test_dps_is_refused_in_a_precision_that_no_probe_checks():
    tables = small_protocol("diffusion", model="ct-diffusion", sampler="dps", precision="float16")
    with pytest.raises(ProxedgeError, match="Remove `precision`"):
        Protocol.from_tables(tables)
