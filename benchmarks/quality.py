"""The acceptance test of the default methods: `python -m benchmarks.quality [CASE ...]`."""

import sys
import time

import proxedge
from benchmarks.scoring import FAN, print_table
from proxedge.workflows.quality.wording import table, with_error

DEFAULT = {"name": "pgd", "model": "ct-lpn", "refiner": "ct-refiner-2"}
IMAGES = {"scanner": {"kind": "ct-image", "dose": 0.25}}
RAYS = {"scanner": FAN | {"views": 360}, "image": {"size": 256, "pixel_mm": 1.4}}
CASES = {
    "images": IMAGES | {"method": DEFAULT | {"keep_noise": 0.5}},
    "images-smooth": IMAGES | {"method": DEFAULT},
    "rays": RAYS | {"method": DEFAULT},
}


def main() -> None:
    for name in sys.argv[1:] or CASES:
        began = time.process_time()
        report = proxedge.quality(protocol=CASES[name], device="cpu")
        rows = [[label, *x] for group in table(report).values() for label, x in group.items()]
        ratios = (with_error(ratio["d_hotelling"], 2) for ratio in report["ratios"].values())
        rows.append(["The protocol's Hotelling d′ over this one's", "", *ratios])
        print(f"{name}: {time.process_time() - began:.0f} core-seconds", report["phantom"])
        print(*report["notes"][1:], sep="\n")
        print_table(["", *(column["name"] for column in report["columns"])], rows)


if __name__ == "__main__":
    main()
