"""A plain reconstruction starts quickly, since it imports nothing that it does not use."""

import subprocess
import sys

import numpy as np

UNUSED = {
    *("PIL", "cryptography", "distributed", "h5py", "hdf5plugin", "imagecodecs", "jinja2"),
    *("matplotlib", "nibabel", "onnx", "onnxruntime", "pydicom", "tifffile", "torch"),
    *(f"scipy.{part}" for part in ("io", "linalg", "ndimage", "optimize", "signal", "stats")),
    *("proxedge.export", "proxedge.files.raw.mrd", "proxedge.files.raw.nexus"),
    *("proxedge.workflows.report", "proxedge.workflows.serving"),
}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from proxedge.cli import main
main()
"""


def test_a_first_fbp_image_imports_no_heavy_library(tmp_path):
    np.savez(tmp_path / "scan.npz", sinogram=np.ones((12, 48)))
    (tmp_path / "p.toml").write_text('[scanner]\nkind = "ct-parallel"\n')
    files = tmp_path / "scan.npz", "--protocol", tmp_path / "p.toml", "--out", tmp_path / "x.npz"
    command = [sys.executable, "-c", PROGRAM, "reconstruct", *files, "--device", "cpu"]
    imported = set(subprocess.check_output(command, text=True).split())
    assert (tmp_path / "x.npz").exists()
    assert "scipy.fft" in imported
    assert not imported & UNUSED
