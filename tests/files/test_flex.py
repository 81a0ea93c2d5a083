"""RTK's offsets for each view, against exact chords from RTK's own definition of the geometry."""

import numpy as np
import pytest
import tifffile

from proxedge import Pipeline, ProxedgeError, load_protocol
from proxedge.workflows.batch.inputs import open_scan, scan_inputs
from tests.cones import BALLS, CELL, FAR, IMAGE, NEAR, TURN, error, volume

NAMES = ("SourceOffsetX", "SourceOffsetY", "ProjectionOffsetX", "ProjectionOffsetY")
ROWS, COLUMNS = 40, 48


def swaying(sizes_mm, means_mm=0, phase=0):
    return means_mm + sizes_mm * np.sin(
        np.radians(TURN)[:, None] * [1, 1, 2, 3] + phase + [0, 1, 2, 3]
    )


def chords(offsets, in_plane_deg=0):
    """The object is turned about y by minus the gantry's angle, and then about z. The source is
    then at (offset, NEAR), and the detector's origin at (offset, NEAR − FAR)."""
    row, column = np.indices((ROWS, COLUMNS))
    cells = CELL * np.stack([column - (COLUMNS - 1) / 2, row - (ROWS - 1) / 2, 0 * row], -1)
    pictures = np.zeros((len(TURN), ROWS, COLUMNS))
    for picture, angle, (*source, left, up) in zip(
        pictures, np.radians(TURN), offsets, strict=True
    ):
        source = np.array([*source, NEAR])
        rays = cells + np.array([left, up, NEAR - FAR]) - source
        rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
        for (x, y, z), radius, mu in BALLS:
            turned = (x + 1j * y) * np.exp(-1j * angle)
            facing = (turned.real + 1j * z) * np.exp(-1j * np.radians(in_plane_deg))
            to = np.array([facing.real, facing.imag, -turned.imag]) - source
            picture += 2 * mu * np.sqrt(np.maximum(radius**2 - to @ to + (rays @ to) ** 2, 0))
    return pictures.astype(np.float32)


def rtk_scan(folder, offsets, in_plane_deg=0):
    folder.mkdir()
    tifffile.imwrite(folder / "views.tif", 6e4 * np.exp(-chords(offsets, in_plane_deg)))
    tifffile.imwrite(folder / "flat.tif", np.full((ROWS, COLUMNS), 6e4, np.float32))
    views = "".join(
        f"<Projection><GantryAngle>{angle}</GantryAngle>"
        + "".join(f"<{name}>{mm}</{name}>" for name, mm in zip(NAMES, own, strict=True))
        + "</Projection>"
        for angle, own in zip(TURN, offsets, strict=True)
    )
    (folder / "geometry.xml").write_text(
        f'<RTKThreeDCircularGeometry version="3"><InPlaneAngle>{in_plane_deg}</InPlaneAngle>'
        f"<SourceToIsocenterDistance>{NEAR}</SourceToIsocenterDistance>"
        f"<SourceToDetectorDistance>{FAR}</SourceToDetectorDistance>{views}"
        "</RTKThreeDCircularGeometry>"
    )
    return folder


def tables(**keys):
    return {"scanner": {"kind": "ct-cone", "detector_mm": CELL, **keys}, "image": IMAGE}


@pytest.mark.parametrize(
    ("offsets", "in_plane_deg", "keys"),
    [
        (swaying(np.array([0, 0, 4, 3]), [0, 0, -5, 1.5]), 0, {}),
        (swaying(np.array([0, 0, 4, 3]), [0, 0, 0, 1.5]), 0, {"centre_row": 18.5}),
        (swaying(np.array([4, 4, 0, 0]), [1, -1, 0, 0]), 0, {}),
        (swaying(np.array([3, 3, 2, 2])), 8, {"view_step": 2}),
    ],
    ids=["detector", "mean-row", "source", "both-tilted"],
)
def test_fdk_is_as_good_as_on_a_rigid_gantry(tmp_path, offsets, in_plane_deg, keys):
    image = Pipeline(tables(**keys)).run(rtk_scan(tmp_path / "a", offsets, in_plane_deg)).image
    assert error(image) < 0.04


def test_the_projector_explains_the_steadied_views(tmp_path):
    def misfit(name, offsets):
        protocol = load_protocol(tables())
        (item,) = scan_inputs(rtk_scan(tmp_path / name, offsets), protocol)
        opened = protocol.open(open_scan(item, protocol))
        geometry, data = opened.geometry, np.asarray(opened.scan.data)
        unknowns = geometry.to_unknowns(volume().astype(np.float32))
        found = geometry.operator.forward(unknowns)
        spread = geometry.operator.adjoint(data)
        assert np.vdot(found, data) == pytest.approx(np.vdot(unknowns, spread), rel=1e-4)
        return np.linalg.norm(found - data) / np.linalg.norm(data)

    assert misfit("flexing", swaying(np.array([4, 4, 2, 2]))) < 1.1 * misfit("rigid", swaying(0))


def test_scans_that_flex_differently_share_a_fingerprint_and_nothing_else(tmp_path):
    pipeline = Pipeline(tables())
    first = pipeline.run(rtk_scan(tmp_path / "a", swaying(3)))
    second = pipeline.run(rtk_scan(tmp_path / "b", swaying(3, [0.5, 0.3, 1, -1], phase=2)))
    assert first.record["fingerprint"] == second.record["fingerprint"]
    assert error(second.image) < 0.04


@pytest.mark.parametrize(
    ("sizes", "keys", "message"),
    [
        ([7, 0, 0, 0], {}, "SourceOffsetX that strays by 7 mm"),
        ([0, 30, 0, 30], {}, "helical"),
        ([0, 0, 12, 0], {}, "ProjectionOffsetX that strays"),
        ([0, 0, 0, 3], {"detector_mm": 0.2}, "of the detector's side"),
    ],
)
def test_large_offsets_are_refused(tmp_path, sizes, keys, message):
    with pytest.raises(ProxedgeError, match=message):
        Pipeline(tables(**keys)).run(rtk_scan(tmp_path / "a", swaying(np.array(sizes))))
