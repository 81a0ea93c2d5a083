import json
import subprocess
import sys

import numpy as np
import pytest

from tests.toys import phantoms, small_protocol, toml_text

SAMPLING = small_protocol("diffusion", model="ct-diffusion", samples=3, alpha=0.5, steps=4)


def proxedge(line, folder):
    command = [sys.executable, "-m", "proxedge", *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)


def succeeds(line, folder):
    done = proxedge(line, folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in line else done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, seeds in (("images", range(40)), ("new", range(100, 106))):
        (folder / name).mkdir()
        for seed in seeds:
            np.savez(folder / name / f"patient{seed}.npz", hu=phantoms(1, 64, seed))
    # As Notepad saves it.
    (folder / "p.toml").write_text(toml_text(SAMPLING), "utf-8-sig", newline="\r\n")
    (folder / "other.toml").write_text(toml_text(SAMPLING).replace("steps = 4", "steps = 5"))
    (folder / "typo.toml").write_text(toml_text(SAMPLING).replace("8.0", "8,0"))
    succeeds("simulate images --protocol p.toml --out scans", folder)
    succeeds("simulate new --protocol p.toml --out new-scans", folder)
    succeeds("reconstruct scans --protocol p.toml --out results", folder)
    succeeds("calibrate results --epsilon 0.2 --delta 0.1 --out c.npz", folder)
    return folder


def test_the_whole_path(site):
    succeeds("reconstruct new-scans --protocol p.toml --out raw", site)
    succeeds("apply raw --calibration c.npz --out applied", site)
    succeeds("reconstruct new-scans --protocol p.toml --calibration c.npz --out direct", site)
    applied, direct = (np.load(site / name / "patient100.npz") for name in ("applied", "direct"))
    for name in ("image", "lower", "upper"):
        np.testing.assert_array_equal(applied[name], direct[name])
    assert succeeds("inspect direct/patient100.npz --json", site)["calibration"]["covered"]
    assert 0.03 < succeeds("audit raw --calibration c.npz --json", site)["miss_rate"] < 0.3
    assert b"patient" not in (site / "c.npz").read_bytes().replace(b"\0", b"").replace(
        b"patients", b""
    )


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("ct-lpn", "model"),
        ("p.toml", "protocol"),
        ("images/patient0.npz", "images"),
        ("scans/patient0.npz", "scan"),
        ("results/patient0.npz", "result"),
        ("c.npz", "calibration"),
    ],
)
def test_inspect_knows_every_file(site, file, kind):
    from proxedge import inspect
    from proxedge.workflows.commands.inspect import describe_file

    report = inspect(site / file if "." in file else file)
    assert json.loads(json.dumps(report))["file"] == kind
    assert "patient0" not in describe_file(report)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reconstruct new-scans --protocol other.toml --calibration c.npz", "steps"),
        ("reconstruct scans --protocol typo.toml", "line 5"),
        ("reconstruct missing --protocol p.toml", "does not exist"),
        ("reconstruct new/patient100.npz --protocol p.toml", "takes 'sinogram'"),
        ("calibrate results --epsilon 0.01 --delta 0.1", "subjects"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(site, line, message):
    done = proxedge(f"{line} --out refused", site)
    assert done.returncode == 1
    assert message in done.stderr
    assert done.stderr.count("Error: ") == 1
    assert "Traceback" not in done.stderr
    assert not list(site.glob("refused*"))
