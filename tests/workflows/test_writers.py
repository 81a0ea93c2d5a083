"""One writer to an output, and nothing replaced but an earlier output."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest

import proxedge
from proxedge import ProxedgeError
from proxedge.files.images.opening import read_images
from proxedge.files.locks import locked
from tests.dicoms import UNCHANGED
from tests.toys import SMALL_CT, phantoms, small_protocol, toml_text

FORMATS = ("dicom", "tiff", "nifti", "png", "npz")
RACES = 100


def racer(folder, value, barrier, outcomes):
    for race in range(RACES):
        barrier.wait()
        try:
            source, format = folder / f"{value}" / "a.npz", FORMATS[race % len(FORMATS)]
            proxedge.reconstruct(
                source,
                protocol=UNCHANGED,
                out=folder / f"race-{race}",
                format=format,
                overwrite=True,
            )
            outcomes.put((race, value, "done"))
        except Exception as error:
            outcomes.put((race, value, str(error)))


def test_a_hundred_races_of_two_commands_leave_one_whole_result_each(tmp_path):
    context = multiprocessing.get_context("spawn")
    barrier, outcomes = context.Barrier(2, timeout=120), context.Queue()
    for value in (100, 200):
        (tmp_path / f"{value}").mkdir()
        np.savez(tmp_path / f"{value}" / "a.npz", hu=np.full((4, 8, 8), value))
        context.Process(
            target=racer, args=(tmp_path, value, barrier, outcomes), daemon=True
        ).start()
    ends = [outcomes.get(timeout=120) for _ in range(2 * RACES)]
    refusals = [text for _, _, text in ends if text != "done"]
    assert refusals
    assert all(text.startswith("Another proxedge command is writing") for text in refusals)
    for race in range(RACES):
        files = [path for path in (tmp_path / f"race-{race}").rglob("*") if path.is_file()]
        values = np.concatenate([read_images(file).values for file in files]).round()
        winners = {value for of, value, text in ends if (of, text) == (race, "done")}
        assert (len(values), len(np.unique(values))) == (4, 1)
        assert values[0, 0, 0] in winners


def test_a_lock_dies_with_its_process(tmp_path):
    code = (
        "import sys, pathlib; from proxedge.files.locks import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "a"], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(ProxedgeError, match="Another proxedge command"), locked(tmp_path / "a"):
            pass
        holder.kill()
    with locked(tmp_path / "a"):
        pass
    assert not list(tmp_path.iterdir())


@pytest.fixture
def files(tmp_path):
    for seed in range(4):
        np.savez(tmp_path / f"image-{seed}.npz", hu=phantoms(2, seed=seed))
    (tmp_path / "p.toml").write_text(toml_text(SMALL_CT))
    (tmp_path / "notes.html").write_text("<!doctype html><title>Mine</title>")
    np.savez(tmp_path / "measured.npz", sinogram=np.ones((12, 48)))
    proxedge.simulate(tmp_path / "image-0.npz", protocol=SMALL_CT, out=tmp_path / "scan.npz")
    proxedge.reconstruct(tmp_path / "scan.npz", protocol=SMALL_CT, out=tmp_path / "result.npz")
    return tmp_path


def calibrating(folder, out, **options):
    images = sorted(folder.glob("image-*.npz"))
    return proxedge.calibrate(images, protocol=SMALL_CT, epsilon=0.6, delta=0.4, out=out, **options)


COMMANDS = {
    "simulate": lambda at, out: proxedge.simulate(at / "image-0.npz", protocol=SMALL_CT, out=out),
    "reconstruct": lambda at, out: proxedge.reconstruct(
        at / "scan.npz", protocol=SMALL_CT, out=out
    ),
    "calibrate": calibrating,
    "report": lambda at, out: proxedge.report(at / "result.npz", out=out),
}


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        *(("simulate", name) for name in ("measured.npz", "result.npz", "image-1.npz")),
        *(("reconstruct", name) for name in ("measured.npz", "image-1.npz")),
        *(("calibrate", name) for name in ("p.toml", "result.npz")),
        ("report", "notes.html"),
    ],
)
def test_only_an_earlier_output_of_the_same_kind_is_replaced(files, command, victim):
    before, own = (
        (files / victim).read_bytes(),
        (files / "own").with_suffix((files / victim).suffix),
    )
    with pytest.raises(ProxedgeError, match="is not an earlier"):
        COMMANDS[command](files, files / victim)
    assert (files / victim).read_bytes() == before
    COMMANDS[command](files, own)
    COMMANDS[command](files, own)


def test_two_calibrations_do_not_share_a_work_folder(files):
    with locked(files / "w" / "results", "work"), pytest.raises(ProxedgeError, match="Another"):
        calibrating(files, files / "c.npz", work=files / "w")


@pytest.mark.parametrize("name", ["r.npz", "r.nii.gz", "r.tif"])
def test_a_result_that_was_cut_short_is_made_again(tmp_path, name):
    np.savez(tmp_path / "a.npz", hu=phantoms(8, 64))
    (out,) = proxedge.reconstruct(tmp_path / "a.npz", protocol=UNCHANGED, out=tmp_path / name)
    os.truncate(out, out.stat().st_size // 2)
    proxedge.reconstruct(tmp_path / "a.npz", protocol=UNCHANGED, out=out)
    np.testing.assert_array_equal(read_images(out).values, phantoms(8, 64))


@pytest.mark.parametrize(("first", "second"), [(3, 1), (1, 3)])
def test_an_earlier_series_does_not_stay_beside_the_new_one(tmp_path, first, second):
    for count in (first, second):
        np.savez(tmp_path / "a.npz", hu=phantoms(count))
        proxedge.reconstruct(
            tmp_path / "a.npz",
            protocol=UNCHANGED,
            out=tmp_path / "o",
            format="DICOM",
            overwrite=True,
        )
    assert len(list((tmp_path / "o").rglob("*.dcm"))) == second


@pytest.mark.filterwarnings("ignore:.*The assumed noise")
def test_asking_for_the_objective_replaces_a_result_without_it(files):
    for objective in (False, True):
        protocol = small_protocol("pgd", model="ct-lpn", steps=2, objective=objective)
        (out,) = proxedge.reconstruct(files / "scan.npz", protocol=protocol, out=files / "r.npz")
        assert ("objective" in proxedge.load_result(out).record["slices"][0]) == objective


@pytest.mark.parametrize("bad", [np.ones((8193, 8)), np.ones((16, 1)), np.pad([[1e30]], 22)])
def test_one_bad_file_never_stops_a_batch(tmp_path, bad):
    np.savez(tmp_path / "a.npz", sinogram=bad.astype("f4"))
    np.savez(tmp_path / "b.npz", sinogram=np.hanning(46) * np.ones((16, 1)))
    tables = small_protocol("pgd", model="ct-lpn", steps=2) | {"scanner": {"kind": "ct-parallel"}}
    with pytest.raises(ProxedgeError, match="1 of 2 files failed"):
        proxedge.reconstruct(tmp_path, protocol=tables, out=tmp_path / "out")
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["b.npz"]


@pytest.mark.parametrize("key", [{"views": 99}, {"arc_deg": 360}])
def test_a_key_that_the_scan_s_angles_override_gets_a_warning(files, key):
    with pytest.warns(UserWarning, match="12 angles are listed"):
        proxedge.Pipeline(SMALL_CT | {"scanner": SMALL_CT["scanner"] | key}).run(files / "scan.npz")
