"""Every DICOM sample through the command line and back, as docs/images/dicom.png.

python -m benchmarks.dicom_gallery ../shared/data/dicom
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from proxedge.files.images.opening import read_images


def run(command: str, *inputs: Path, protocol: str, out: Path) -> None:
    options = ["--protocol", f"examples/dicom-{protocol}.toml", "--out", str(out)]
    options += ["--format", "dicom"] * (command == "reconstruct")
    subprocess.run([sys.executable, "-m", "proxedge", command, *inputs, *options], check=True)


def main(data: Path, work: Path) -> None:
    run("reconstruct", data, protocol="unchanged", out=work / "unchanged")
    series = data / "ct_series", data / "ct_gantry_tilt"
    run("simulate", *series, protocol="sparse-ct", out=work / "scans")
    run("reconstruct", work / "scans", protocol="sparse-ct", out=work / "60 views, LPN")
    run("reconstruct", data / "mr_series", protocol="denoise", out=work / "denoised, TV")
    folders = ("unchanged", "60 views, LPN", "denoised, TV")
    # The other encodings of emri_small hold the same pixels, and CQ500's licence is not free.
    paths = [path for folder in folders for path in sorted((work / folder).iterdir())]
    paths = [path for path in paths if "small_" not in path.name and "693" not in path.name]
    figure = Figure(figsize=(9, 7.6), layout="constrained")
    for index, path in enumerate(paths):
        axis = figure.add_subplot(3, 4, index + 1)
        images = read_images(path)
        image = images.values[len(images.values) // 2]
        window = (-160, 240) if images.units == "HU" else (0, np.percentile(image, 99.8))
        axis.imshow(image, cmap="gray", vmin=window[0], vmax=window[1])
        axis.set_title(f"{path.stem.removeprefix('single-')}\n{path.parent.name}", fontsize=9)
        axis.set_axis_off()
    figure.savefig(stream := io.BytesIO(), format="png", dpi=90)
    Image.open(stream).convert("L").quantize(64).save("docs/images/dicom.png", optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
