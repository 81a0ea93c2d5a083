"""What a result's own record gives reason to doubt."""

from proxedge.runtime.records import Record

_EFFECTS = {"too low": "keeps noise or artefacts", "too high": "is smoother than it need be"}


def doubts_about(record: Record) -> list[str]:
    """The noise is doubted if a third of the slices doubt it."""
    entries, doubts = record.get("slices", []), []
    if edition := record.get("edition"):
        doubts.append(
            f"This is a corrected result, edition {edition}. Slices came late or changed, so it "
            "replaces the earlier ones."
        )
    for way, effect in _EFFECTS.items():
        doubtful = [entry for entry in entries if entry.get("noise_assumed") == way]
        if doubtful and 3 * len(doubtful) >= len(entries):
            doubts.append(
                f"The assumed noise, {doubtful[0]['noise_std']:.3g}, is far {way}: the residual is "
                f"{doubtful[0]['data_residual']:.3g}. So the image {effect}. Check noise_std or "
                "photons, and the scanner's other keys."
            )
    if strange := [entry["outside_training"] for entry in entries if "outside_training" in entry]:
        doubts.append(
            f"{len(strange)} of {len(entries)} slice(s) are outside what the refiner was trained "
            f"on ({'; '.join(strange[0])}). Compare with the solver alone, or train a refiner "
            "for this protocol."
        )
    if any("needs_solver" in entry for entry in entries):
        doubts.append(
            "The refiner alone leaves more error than a solver would, as it does in a cone beam "
            "and wherever the data refuse a part of its correction. "
            'Set name = "pgd" and model = "ct-lpn" under [method], and keep the refiner.'
        )
    return doubts
