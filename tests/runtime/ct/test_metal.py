import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from proxedge.calib import body_mask
from tests.runtime.ct.test_photons import BODY, PARALLEL, problem_of, run, scan_of

SCANNER = PARALLEL | {"views": 100}


def with_metal(hu):
    images = BODY.copy()
    images[:, 60:68, 48:56] = images[:, 62:68, 76:82] = hu
    return images


def test_metal_leaves_no_black_speckle_and_keeps_its_value():
    scan = scan_of(SCANNER, with_metal(15_000), photons=1e4)
    truth = np.asarray(scan.truth)
    metal = truth > 3000
    near = binary_dilation(metal, iterations=6) & ~metal & body_mask(truth)
    now, before, direct = (
        run(scan, SCANNER, *method, **keys).image
        for method, keys in [((), {}), ((), {"weighting": "counts"}), (({"name": "direct"},), {})]
    )
    assert problem_of(SCANNER, scan.data.middle()).corrections["metal"] == 1
    black, earlier = (((x - truth)[near] < -300).sum() for x in (now, before))
    assert black < 0.25 * earlier
    assert now[metal].mean() == pytest.approx(direct[metal].mean(), rel=0.15)


def test_the_shadow_fades_in_as_the_metal_grows_denser():
    scans = (scan_of(SCANNER, with_metal(hu), photons=1e6) for hu in range(2000, 8000, 200))
    hidden = [1 - problem_of(SCANNER, x.data.middle()).inputs["mask"].mean() for x in scans]
    assert hidden[0] == 0 < hidden[-1]
    assert abs(np.diff(hidden)).max() < 0.4 * hidden[-1]


@pytest.mark.parametrize("scale", [1, 4, 100])
def test_a_dense_shell_is_no_metal(scale):
    radius = np.hypot(*np.mgrid[-64:64, -64:64])
    head = np.select([radius < 46, radius < 49], [0, 6000], -1000)
    data = scale * scan_of(SCANNER, head[None]).data.middle()
    assert "metal" not in problem_of(SCANNER, data).corrections
