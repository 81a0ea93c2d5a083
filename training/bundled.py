"""The recipe of the bundled models: `python -m training.bundled NAME`.

It runs `proxedge train` unless there is a checkpoint beside this file, then `proxedge export`.
"""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.subjects import DATA, more_subjects, subjects
from proxedge import train
from proxedge.files.native.models import read_model, write_model
from proxedge.files.subjects import pseudonym
from training import refiner_protocols, round_protocols

HERE = Path(__file__).parent

_TCIA = "The Cancer Imaging Archive (Clark et al. 2013)"
_STS = "Soft-tissue-Sarcoma (Vallières et al. 2015; prepared by A. Zwanenburg)"
CT_CREDIT = (
    f"From {_TCIA}: TCGA-LUAD (Albertina et al. 2016), TCGA-LUSC (Kirk et al. 2016), "
    "COVID-19-NY-SBU (Saltz et al. 2021), LIDC-IDRI (Armato et al. 2015), "
    "Colorectal-Liver-Metastases (Simpson et al. 2023), 4D-Lung (Hugo et al. 2016), "
    f"NSCLC Radiogenomics (Bakr et al. 2017), {_STS}. Also OpenKBP (Babier et al. 2021), "
    "TotalSegmentator (Wasserthal et al. 2023) and a head scan by Aliza Medical Imaging."
)
MORE_CT_CREDIT = (
    f"{CT_CREDIT} Also DeepLesion, from the NIH Clinical Center (Yan et al. 2018), and from that "
    "archive: Lung-PET-CT-Dx (Li et al. 2020), C4KC-KiTS (Heller et al. 2019), TCGA-LIHC "
    "(Erickson et al. 2016), RIDER Pilot, Pancreatic-CT-CBCT-SEG (Hong et al. 2021), "
    "ACRIN-FLT-Breast (Kinahan et al. 2017), StageII-Colorectal-CT (Tong and Li 2022) and "
    "LungCT-Diagnosis (Grove et al. 2015)."
)
MR_CREDIT = (
    f"From {_TCIA}: {_STS}, Breast-MRI-NACT-Pilot (Newitt and Hylton 2016) and CMB-CRC (Cancer "
    "Moonshot Biobank 2022). Also TotalSegmentator (Wasserthal et al. 2023)."
)
REFINER_STEPS, ROUNDS_STEPS = 22000, 10400
VOLUMES = ("lidc_001", "radiogenomics_001", "lung4d_001", "acrinflt_001")
# Each stage starts from the weights of the one before.
STAGES = {
    "ct-diffusion": [
        ["--steps", "30000", "--bfloat16"],
        ["--steps", "20000", "--learning-rate", "0.001", "--seed", "1"],
    ]
}


def recipe(name: str) -> tuple[list[str], list[Path], list[Path], str]:
    """The options of `proxedge train`, the training and validation files, and the credit."""
    training, development = subjects("training"), subjects("development")
    if name == "ct-diffusion":
        return ["diffusion"], training, development, CT_CREDIT
    if name == "ct-lpn":
        # The coarse OpenKBP scans are half of all subjects, and would set the filters alone.
        left_out = subjects("training", "openkbp")[15:]
        training = [path for path in training if path not in left_out]
        return ["lpn", "--sigma", "0.02"], training, development, CT_CREDIT
    if name == "mr-lpn":
        training, development = (
            subjects(role, folder="mr_slices") for role in ("training", "development")
        )
        return ["lpn", "--sigma", "0.04"], training, development, MR_CREDIT
    raise SystemExit(f"There is no recipe for {name}.")


def proxedge(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "proxedge", *map(str, arguments)], check=True)


def train_refiner(checkpoint: Path) -> None:
    """Its protocols are tables, not files, so this is the Python call."""
    out = HERE.parent / "out" / checkpoint.name
    train(
        "refiner",
        subjects("training"),
        validation=subjects("development"),
        protocol=refiner_protocols.protocols(),
        examples=32,
        steps=REFINER_STEPS,
        start_from=HERE / "ct-diffusion.pt",
        out=out,
    )
    shutil.copyfile(out, checkpoint)


def round_subjects() -> list[Path]:
    volumes = [DATA / "volumes" / "ct_volumes" / f"{name}.npz" for name in VOLUMES]
    return subjects("training") + more_subjects("training") + volumes


def train_rounds(checkpoint: Path) -> None:
    """The released weights came from examples that were made while it trained, with larger grids
    towards the end. So this gives a model like it, and not the same one."""
    out = HERE.parent / "out" / checkpoint.name
    train(
        "refiner",
        round_subjects(),
        validation=subjects("development"),
        protocol=round_protocols.protocols(),
        examples=8,
        rounds=5,
        steps=ROUNDS_STEPS,
        batch=7,
        learning_rate=0.0008,
        start_from=HERE / "ct-refiner.pt",
        out=out,
    )
    shutil.copyfile(out, checkpoint)


REFINERS = {
    "ct-refiner": (train_refiner, CT_CREDIT),
    "ct-refiner-2": (train_rounds, MORE_CT_CREDIT),
}


def name_subjects(path: Path) -> None:
    """Export hides them under this site's key. They are public, and every site must know them."""
    names = {pseudonym(file.stem): file.stem for file in DATA.rglob("*.npz")}

    def named(run: dict[str, Any]) -> dict[str, Any]:
        lists = {key: x for key, x in run["data"].items() if key.endswith("_subjects")}
        data = run["data"] | {key: sorted(names[one] for one in x) for key, x in lists.items()}
        return run | {"data": data}

    model = read_model(path)
    provenance = named(model.manifest.provenance)
    provenance["earlier"] = [named(run) for run in provenance["earlier"]]
    manifest = model.manifest.model_copy(update={"provenance": provenance})
    write_model(path, replace(model, manifest=manifest))


def main(name: str) -> None:
    checkpoint, model = HERE / f"{name}.pt", HERE.parent / "proxedge" / "models" / f"{name}.onnx"
    if model.exists():
        raise SystemExit(
            f"{model} exists, and stored calibrations certify its bytes. Move it first."
        )
    if name in REFINERS:
        make, credit = REFINERS[name]
        if not checkpoint.exists():
            make(checkpoint)
        proxedge("export", checkpoint, "--out", model, "--credit", credit)
        name_subjects(model)
        return
    options, training, validation, credit = recipe(name)
    held_out = [word for path in validation for word in ("--validation", path)]
    if not checkpoint.exists():
        start: list[object] = []
        for index, stage in enumerate(STAGES.get(name, [[]])):
            out = HERE.parent / "out" / f"{name}-{index}.pt"
            proxedge("train", *options, *stage, *start, *training, *held_out, "--out", out)
            start = ["--start-from", out]
        shutil.copyfile(out, checkpoint)
    proxedge("export", checkpoint, "--out", model, "--credit", credit)
    name_subjects(model)


if __name__ == "__main__":
    main(sys.argv[1])
