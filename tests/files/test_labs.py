"""Cone-beam scans as labs store them. Each must give the balls that it was made from."""

import h5py
import numpy as np
import pytest
import tifffile

from proxedge import ProxedgeError, init, load_result, reconstruct
from proxedge.files.raw.labs import nikon, rtk, rx
from tests.cones import CELL, DISTANCES, FAR, IMAGE, NEAR, TURN, Detector, chords, error

WHITE, DARK = 60000, 300
NIKON = f"""[XTekCT]
SrcToObject={NEAR}
SrcToDetector={FAR}
DetectorPixelsX=44
DetectorPixelsY=36
DetectorPixelSizeX=1,5
DetectorPixelSizeY=1,5
Projections=60
InitialAngle=0
AngularStep=6
WhiteLevel={WHITE}
"""
RX = f"""<unireconstruction><conebeam><profile images="60"/><geometry sod="{NEAR}" sdd="{FAR}"/>
<volume_acquisition><voxelSize X="1.0"/></volume_acquisition></conebeam></unireconstruction>"""
RTK = f"""<RTKThreeDCircularGeometry version="3"><InPlaneAngle>358</InPlaneAngle>
<SourceToIsocenterDistance>{NEAR}</SourceToIsocenterDistance>
<SourceToDetectorDistance>{FAR}</SourceToDetectorDistance>
{"".join(f"<Projection><GantryAngle>{-t % 360}</GantryAngle></Projection>" for t in TURN)}
</RTKThreeDCircularGeometry>"""


def counts(pictures, dark=0):
    return np.round(dark + (WHITE - dark) * np.exp(-pictures)).astype(np.uint16)


def tiffs(folder, pictures, *, with_flats=True):
    folder.mkdir(parents=True)
    for index, picture in enumerate(counts(pictures, DARK * with_flats), 1):
        tifffile.imwrite(folder / f"part_{index}.tif", picture)
    for name, level in {"flat": WHITE, "dark": DARK}.items() if with_flats else ():
        tifffile.imwrite(folder / f"{name}.tif", np.full(picture.shape, level, np.uint16))
    return folder


def image_of(path, out, **keys):
    tables = {"scanner": {"kind": "ct-cone", **keys}, "image": IMAGE, "method": {"name": "direct"}}
    (result,) = reconstruct(path, protocol=tables, out=out / "result.npz")
    return np.asarray(load_result(result).image)


def test_tiffs_with_the_geometry_in_the_protocol(tmp_path):
    assert error(image_of(tiffs(tmp_path / "part", chords()), tmp_path, **DISTANCES)) < 0.04


@pytest.mark.parametrize("given", ["", "part.xtekct"], ids=["folder", "file"])
def test_nikon(tmp_path, given):
    folder = tiffs(tmp_path / "part", chords(), with_flats=False)
    (folder / "part.xtekct").write_text(NIKON, "utf-8-sig", newline="\r\n")
    assert error(image_of(folder / given, tmp_path)) < 0.04


def test_nikon_s_own_angles_and_an_axis_that_is_off_centre(tmp_path):
    angles = TURN + 2 * np.sin(TURN) + 20
    folder = tiffs(tmp_path / "part", chords(angles, Detector(axis=24.2)), with_flats=False)
    (folder / "part.xtekct").write_text(NIKON + "ObjectOffsetX=1.8")
    listed = "".join(f"{index}\t{angle}\t0\n" for index, angle in enumerate(angles, 1))
    (folder / "_ctdata.txt").write_text("Projections\n60\nProjection\tAngle\tTime\n" + listed)
    assert error(image_of(folder, tmp_path)) < 0.04


def test_rx_solutions(tmp_path):
    tiffs(tmp_path / "part" / "Proj", chords())
    (tmp_path / "part" / "unireconstruction.xml").write_text(RX)
    assert error(image_of(tmp_path / "part", tmp_path)) < 0.04


def test_rtk(tmp_path):
    folder = tiffs(tmp_path / "part", chords(-TURN, Detector(tilt_deg=2)))
    (folder / "geometry.xml").write_text(RTK)
    assert error(image_of(folder, tmp_path, detector_mm=CELL)) < 0.04


def test_data_exchange(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts(chords()), TURN
        file["exchange/data_white"] = counts(0 * chords()[:2])
    assert error(image_of(tmp_path / "part.h5", tmp_path, **DISTANCES)) < 0.04


def test_init_sees_a_cone(tmp_path):
    arrays = {"projections": counts(chords()), "flats": WHITE, "angles_deg": TURN, **DISTANCES}
    np.savez(tmp_path / "part.npz", geometry="Cone beam", **arrays)
    assert error(image_of(tmp_path / "part.npz", tmp_path)) < 0.04
    (tiffs(tmp_path / "part", chords()) / "part.xtekct").write_text(NIKON)
    for path in (tmp_path / "part.npz", tmp_path / "part"):
        assert 'kind = "ct-cone"' in init(path)
    with pytest.raises(ProxedgeError, match="ct-cone"):
        reconstruct(
            tmp_path / "part.npz", protocol={"scanner": {"kind": "ct-fan"}}, out=tmp_path / "f.npz"
        )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xtekct", NIKON + "[HelicalScan]", "helical"),
        ("a.xtekct", NIKON + "ObjectTilt=30", "laminography"),
        ("a.xtekct", NIKON + "DetectorOffsetY=3", "centre_row"),
        ("a.xtekct", NIKON.replace("ns=60", "ns=90"), "90 views, and there are 60"),
        ("a.xtekct", NIKON.replace("X=44", "X=50"), "uncropped"),
        ("a.xtekct", NIKON[:30], "no number"),
        ("a.xml", RX.replace("images=", 'turns="3" images='), "helical"),
        ("a.xml", RTK.replace("InPlane", "OutOfPlane"), "OutOfPlaneAngle"),
    ],
    ids=range(8),
)
def test_what_cannot_be_honoured_is_named(tmp_path, name, text, message):
    (tiffs(tmp_path / "part", chords()) / name).write_text(text)
    with pytest.raises(ProxedgeError, match=message):
        image_of(tmp_path / "part", tmp_path)


def test_the_makers_own_files(shared_data):
    folder = shared_data / "volumes" / "vendor"
    rod = nikon.read(folder / "radiogram.xtekct")
    assert list(rod.scanner.values()) == pytest.approx([76.7512, 1127.464, 0.2], abs=1e-3)
    tube = rtk.read(folder / "cylinder_rtk_geometry.xml")
    assert (tube.scanner["tilt_deg"], tube.angles_deg[:3]) == (1, (0, -1, -2))
    wire = rx.read(folder / "unireconstruction.xml").scanner
    voxel = wire["detector_mm"] * wire["source_to_axis_mm"] / wire["source_to_detector_mm"]
    assert voxel == pytest.approx(0.01754, rel=0.01)
