"""Cone-beam scans as labs store them. Each must give the balls that it was made from."""

import tomllib

import h5py
import numpy as np
import pytest
import tifffile

from proxedge import Pipeline, ProxedgeError, init, load_result, reconstruct
from proxedge.files.raw.labs import nikon, rtk, rx
from tests.cones import CELL, DISTANCES, FAR, IMAGE, NEAR, TURN, Detector, chords, error

pytestmark = pytest.mark.filterwarnings("error:The views clearly fit")

WHITE, DARK = 60000, 300
NIKON = f"""[XTekCT]
Name=part
InputSeparator=_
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
REGION = "RegionPixelsX=44\nRegionPixelsY=36"
RX = f"""<unireconstruction><conebeam><profile images="60"/><geometry sod="{NEAR}" sdd="{FAR}"/>
<volume_acquisition><voxelSize X="1.0"/></volume_acquisition></conebeam></unireconstruction>"""
RTK = f"""<RTKThreeDCircularGeometry version="3"><InPlaneAngle>358</InPlaneAngle>
<SourceToIsocenterDistance>{NEAR}</SourceToIsocenterDistance>
<SourceToDetectorDistance>{FAR}</SourceToDetectorDistance>
{"".join(f"<Projection><GantryAngle>{-t % 360}</GantryAngle></Projection>" for t in TURN)}
</RTKThreeDCircularGeometry>"""


def counts(pictures, dark=0):
    return np.round(dark + (WHITE - dark) * np.exp(-pictures)).astype(np.uint16)


def tiffs(folder, pictures, *, with_flats=True, name="part"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, picture in enumerate(counts(pictures, DARK * with_flats), 1):
        tifffile.imwrite(folder / f"{name}_{index}.tif", picture)
    for kind, level in {"flat": WHITE, "dark": DARK}.items() if with_flats else ():
        tifffile.imwrite(folder / f"{kind}.tif", np.full(picture.shape, level, np.uint16))
    return folder


def image_of(path, out, **keys):
    tables = {"scanner": {"kind": "ct-cone", **keys}, "image": IMAGE, "method": {"name": "direct"}}
    (result,) = reconstruct(path, protocol=tables, out=out / "result.npz")
    return np.asarray(load_result(result).image)


def test_tiffs_with_the_geometry_in_the_protocol(tmp_path):
    assert error(image_of(tiffs(tmp_path / "part", chords()), tmp_path, **DISTANCES)) < 0.04


def nikon_scan(folder, more="", pictures=None, *, name="part", below=""):
    """Nikon's stage turns forwards, so the source turns backwards."""
    pictures = chords(-TURN) if pictures is None else pictures
    tiffs(folder / below, pictures, with_flats=False, name=name)
    text = NIKON.replace("Name=part", f"Name={name}") + more
    (folder / f"{name}.xtekct").write_text(text, "utf-8-sig", newline="\r\n")
    return folder


@pytest.mark.parametrize("given", ["", "part.xtekct", "*.tif"])
def test_nikon(tmp_path, given):
    assert error(image_of(nikon_scan(tmp_path / "part") / given, tmp_path)) < 0.04


@pytest.mark.parametrize(
    ("keys", "detector"),
    [
        ("ObjectOffsetX=1.8", Detector(axis=23.3)),
        ("AutomaticCentreOfRotation=1\nCentreOfRotationTop=0", Detector(axis=24.2)),
        ("AutomaticCentreOfRotation=2", Detector(axis=23, tilt_deg=5)),
        ("DetectorOffsetY=4.5", Detector(centre_row=20.5)),
    ],
)
def test_nikon_s_offsets(tmp_path, keys, detector):
    folder = nikon_scan(tmp_path / "part", keys, chords(-TURN, detector))
    assert error(image_of(folder, tmp_path)) < 0.04


def test_a_protocol_may_refine_a_stated_row_but_not_contradict_it(tmp_path):
    pictures = chords(-TURN, Detector(centre_row=20.5))
    folder = nikon_scan(tmp_path / "part", "DetectorOffsetY=4.5", pictures)
    assert error(image_of(folder, tmp_path, centre_row=20.4)) < 0.04
    with pytest.raises(ProxedgeError, match=r"centre_row = 17\.5.*20\.5"):
        image_of(folder, tmp_path, centre_row=17.5)


@pytest.mark.parametrize(
    ("name", "heading", "row", "start"),
    [
        ("_ctdata.txt", "Projections\n60\t1\nProjection\tAngle\tTime", "{0}\t{1}\t0", 0),
        ("PART_ctdata.txt", "Projections\n60\t1\nProjection\tAngle\tTime", "{0}\t{1}\t0", 20),
        ("part.ang", "Proj\tAngle(deg)", "{0}:\t{2}", 0),
        ("part.ang", "Angle(deg)\tProj", "{2}:\t{0}", 0),
        ("part.ang", "", "{0}: {2}", 0),
    ],
)
def test_nikon_s_lists_of_angles(tmp_path, name, heading, row, start):
    turned = TURN + 2 * np.sin(TURN)
    folder = nikon_scan(tmp_path / "part", "InitialAngle=20", chords(-20 - turned))
    rows = [row.format(n, angle, -angle) for n, angle in enumerate(start + turned, 1)]
    (folder / name).write_text("\n".join([heading, *rows]).strip())
    assert error(image_of(folder, tmp_path)) < 0.04


@pytest.mark.parametrize("text", ["", "Proj\tAngle\n", "Proj\tAngle\n1:\t0\n2:\t6"])
@pytest.mark.parametrize("name", ["_ctdata.txt", "part.ang"])
def test_a_list_that_lacks_angles_is_refused(tmp_path, name, text):
    (tmp_path / "part.xtekct").write_text(NIKON)
    (tmp_path / name).write_text(text)
    with pytest.raises(ProxedgeError, match=rf"{name} lists \d angles for 60"):
        nikon.read(tmp_path / "part.xtekct")


@pytest.mark.parametrize("given", ["", "white_oak.xtekct", "Dark views"])
def test_nikon_s_folder_holds_much_else(tmp_path, given):
    keys = "InputFolderName=dark views\\"
    folder = nikon_scan(tmp_path / "part", keys, name="white_oak", below="Dark views")
    for name in ("white_oak", "white_oak_preview_1", "flat_0001", "shading", "../aaa"):
        tifffile.imwrite(folder / "Dark views" / f"{name}.tif", np.ones((9, 9), np.uint8))
    (folder / "white_oak.ctprofile.xml").write_text("<CTProfile/>")
    again = (folder / "white_oak.xtekct").read_text("utf-8-sig") + "\nVoxelsX=100"
    (folder / "white_oak_01.xtekct").write_text(again)
    assert error(image_of(folder / given, tmp_path)) < 0.04


def test_each_nikon_file_of_a_folder_is_a_scan(tmp_path):
    folder = nikon_scan(nikon_scan(tmp_path / "two", name="a"), "SrcToObject=60", name="b")
    tables = {"scanner": {"kind": "ct-cone"}, "image": {"slices": 1}}
    results = reconstruct(folder, protocol=tables, out=tmp_path / "out")
    assert {x.stem: load_result(x).record["pixel_mm"] for x in results} == {"a": 1, "b": 0.5}


def test_nikon_s_beam_hardening(tmp_path):
    hardened = (np.sqrt(1 + 4 * chords(-TURN)) - 1) / 2
    folder = nikon_scan(tmp_path / "part", "CoefX2=0.5\nCoefX1=0.5\nScale=2", hardened)
    assert error(image_of(folder, tmp_path)) < 0.04
    assert error(image_of(folder, tmp_path, hardening=0)) > 0.1


def test_only_the_fingerprints_of_mirrored_scans_change(tmp_path):
    """Before, a Nikon scan had its stage's angles, and was right with `reverse = true` alone."""

    def fingerprint(scan, **keys):
        tables = {"scanner": {"kind": "ct-cone", **keys}, "image": {"slices": 1}}
        return Pipeline(tables).run(scan).record["fingerprint"]

    now = fingerprint(nikon_scan(tmp_path / "nikon"))
    assert now == fingerprint(tmp_path / "nikon", reverse=True)
    assert now == fingerprint(tiffs(tmp_path / "right", chords(-TURN)), reverse=True, **DISTANCES)
    assert now != fingerprint(tiffs(tmp_path / "other", chords()), **DISTANCES)


def rx_scan(folder, pictures, xml=RX):
    tiffs(folder / "Proj", pictures)
    tifffile.imwrite(folder / "Proj" / "preview.tif", np.ones((9, 9), np.uint8))
    (folder / "unireconstruction.xml").write_text(xml)
    return folder


def rx_table(angles=TURN, detector=Detector(), moved=lambda turn: (0, 0, 0)):  # noqa: B008
    """RX's Y runs up, against the rows, and its origin lies far from the source's plane."""
    lines = ["RX", "name;source;middle;top;right"]
    for number, turn in enumerate(np.exp(1j * np.radians(angles)), 1):
        places = [(0, -NEAR, 0)]
        for row, column in ((17.5, 21.5), (-0.5, 21.5), (17.5, 43.5)):
            cell = column - detector.axis + 1j * (row - detector.centre_row)
            cell *= CELL * np.exp(-1j * np.radians(detector.tilt_deg))
            places.append(np.add((cell.real, FAR - NEAR, cell.imag), moved(turn)))
        flat = [((x + 1j * y) * turn, z) for x, y, z in places]
        values = [f"{v:.4f}" for xy, z in flat for v in (xy.real, -166 - z, -xy.imag)]
        lines.append(";".join([f"Proj\\part_{number}.tif", *values]))
    return "\n".join([*lines, "Ref\\ref_1.tif" + ";0" * 12])


@pytest.mark.parametrize("given", ["", "Proj", "unireconstruction.xml"])
def test_rx_solutions(tmp_path, given):
    xml = RX.replace("<geometry", '<correction offsetX="3" offsetY="2"/><geometry')
    folder = rx_scan(tmp_path / "part", chords(TURN, Detector(axis=24.5, centre_row=15.5)), xml)
    assert error(image_of(folder / given, tmp_path)) < 0.04


@pytest.mark.parametrize("sense", [1, -1])
def test_rx_s_table_decides(tmp_path, sense):
    angles, detector = sense * (TURN + 2 * np.sin(TURN)), Detector(36, 44, 19.2, 23.9, 4)
    folder = rx_scan(tmp_path / "part", chords(angles, detector), RX.replace("120", "100"))
    (folder / "geometry.csv").write_text(rx_table(angles, detector))
    stated = rx.read(folder / "geometry.csv")
    assert stated.shifts == pytest.approx({"axis": 2.4, "centre_row": 1.7}, abs=0.01)
    assert error(image_of(folder, tmp_path)) < 0.04


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (rx_table(moved=lambda turn: (2 * turn.real, 0, 0)), "moves from view to view"),
        (rx_table().replace("-166.0000", "-160.0000", 1), "helical"),
        ("a,b\n1,2", "12 numbers"),
    ],
    ids=range(3),
)
def test_a_table_that_is_no_circle_is_named(tmp_path, table, message):
    (rx_scan(tmp_path / "part", chords()) / "geometry.csv").write_text(table)
    with pytest.raises(ProxedgeError, match=rf"geometry\.csv.*{message}"):
        image_of(tmp_path / "part", tmp_path)


def test_rtk_s_values_hold_until_the_next_of_their_name(tmp_path):
    first = "<Projection><inplaneangle>358</inplaneangle>"
    text = RTK.replace("<InPlaneAngle>358</InPlaneAngle>", "").replace("<Projection>", first, 1)
    (tmp_path / "a.xml").write_text(text.replace("GantryAngle", "Angle"))
    stated = rtk.read(tmp_path / "a.xml")
    assert (stated.scanner["tilt_deg"], stated.angles_deg[:3]) == (2, (0, -6, -12))


def test_rtk(tmp_path):
    folder = tiffs(tmp_path / "part", chords(-TURN, Detector(tilt_deg=2)))
    (folder / "geometry.xml").write_text(RTK)
    assert error(image_of(folder, tmp_path, detector_mm=CELL)) < 0.04


def golden(folder, name):
    angles = (np.arange(60) * 222.4922 % 360).round(4)
    tiffs(folder, chords(angles))
    for number, angle in enumerate(angles, 1):
        (folder / f"part_{number}.tif").rename(folder / name.format(number, angle))
    return angles.tolist()


@pytest.mark.parametrize("name", ["tomo_{1}_{0:03}.tif", "tomo_{0}_{1}deg.tif"])
def test_the_running_number_orders_radiographs(tmp_path, name):
    angles = golden(tmp_path / "part", name)
    assert error(image_of(tmp_path / "part", tmp_path, angles_deg=angles, **DISTANCES)) < 0.05
    assert error(image_of(tmp_path / "part", tmp_path, **DISTANCES)) < 0.05
    with pytest.raises(ProxedgeError, match="order of their running numbers"):
        image_of(tmp_path / "part", tmp_path, angles_deg=sorted(angles), **DISTANCES)


def test_two_orders_are_refused(tmp_path):
    golden(tmp_path / "part", "tomo_{1}_{0}00ms.tif")
    with pytest.raises(ProxedgeError, match="different orders"):
        image_of(tmp_path / "part", tmp_path, **DISTANCES)


@pytest.mark.parametrize("more", ["", "ObjectTilt=30"])
@pytest.mark.filterwarnings("ignore:.*does not state")
def test_init_looks_at_the_file_that_it_is_given(tmp_path, more):
    folder = nikon_scan(nikon_scan(tmp_path / "part", more), "SrcToObject=60", name="z")
    np.savez(folder / "a.npz", projections=counts(chords()), flats=WHITE)
    assert "from the scan" not in init(folder / "a.npz")
    assert "source_to_axis_mm = 60.0" in init(folder / "z.xtekct")


@pytest.mark.parametrize("with_rtk", [False, True])
@pytest.mark.filterwarnings("ignore:.*read as one scan")
def test_init_makes_up_no_length(tmp_path, with_rtk):
    folder = tiffs(tmp_path / "radiographs", chords(-TURN, Detector(tilt_deg=2 * with_rtk)))
    if with_rtk:
        (folder / "geometry.xml").write_text(RTK)
    with pytest.warns(UserWarning, match="does not state detector_mm"):
        text = init(folder, out=tmp_path / "p.toml")
    with pytest.raises(ProxedgeError, match=r"needs .*_mm"):
        reconstruct(folder, protocol=tmp_path / "p.toml", out=tmp_path / "r.npz")
    for key, mm in DISTANCES.items():
        text = text.replace(f"# {key} =  ", f"{key} = {mm}")
    assert error(Pipeline(tomllib.loads(text) | {"image": IMAGE}).run(folder).image) < 0.04


def test_data_exchange(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts(chords()), TURN
        file["exchange/data_white"] = counts(0 * chords()[:2])
    assert error(image_of(tmp_path / "part.h5", tmp_path, **DISTANCES)) < 0.04


def test_init_sees_a_cone(tmp_path):
    arrays = {"projections": counts(chords()), "flats": WHITE, "angles_deg": TURN, **DISTANCES}
    np.savez(tmp_path / "part.npz", geometry="Cone beam", **arrays)
    assert error(image_of(tmp_path / "part.npz", tmp_path)) < 0.04
    nikon_scan(tmp_path / "part")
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
        ("a.xtekhelixct", "[XTekHelixCT]", "helical"),
        ("a.xtekct", NIKON + "ObjectOffsetX=20", "ObjectOffsetX"),
        ("a.xtekct", NIKON + "ObjectOffsetY=2", "ObjectOffsetY"),
        ("a.xtekct", NIKON + "Scattering=2", "Scattering"),
        ("a.xtekct", NIKON + "CoefX3=0.1", "CoefX0 to CoefX4.*hardening"),
        ("a.xtekct", NIKON + "BeamHardeningLUTFile=a.lut", "BeamHardeningLUTFile"),
        ("a.xtekct", NIKON + "InputFolderName=lost", "InputFolderName"),
        ("a.xtekct", NIKON + "DetectorPixelsX=88\nDetectorPixelsY=72\n" + REGION, "RegionPixelsX"),
        ("a.xml", RX.replace("<geometry", '<correction tilt="1"/><geometry'), "correction tilt"),
        (
            "a.xml",
            RTK.replace("InPlaneAngle", "ProjectionOffsetY"),
            "ProjectionOffsetY.*centre_row",
        ),
        ("a.xml", RTK.replace("InPlaneAngle", "CollimationUInf"), "CollimationUInf"),
        ("a.xml", RTK.replace("</Proj", f"<Matrix>{'1 ' * 12}</Matrix></Proj"), "Matrix"),
        ("a.xtekct", NIKON.replace("ns=60", "ns=90"), "90 views, and there are 60"),
        ("a.xtekct", NIKON.replace("X=44", "X=50"), "uncropped"),
        ("a.xtekct", NIKON[:30], "no number"),
        ("a.xml", RX.replace("images=", 'turns="3" images='), "helical"),
        ("a.xml", RTK.replace("InPlane", "OutOfPlane"), "OutOfPlaneAngle"),
    ],
    ids=range(19),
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
