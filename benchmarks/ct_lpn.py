"""Sparse-view CT with `ct-lpn`, beside FBP and TV: `python -m benchmarks.ct_lpn`.

The baselines are tuned on the very slices that they are scored on. The LPN has its defaults.
"""

from benchmarks.scoring import CT_256, best_fbp, best_strength, joined, print_table, run, simulated
from benchmarks.subjects import subjects
from proxedge.workflows.commands.demo.figure import result_psnr


def main() -> None:
    paths = subjects("test", "tcga", "sbu")
    scan = joined(simulated(paths, CT_256))
    fbp, best_filter = best_fbp(scan, CT_256)
    tv, strength = best_strength(scan, CT_256, name="tv")
    rows = [(f"FBP, {best_filter} filter", fbp), (f"TV, strength {strength:.2f}", tv)]
    for name in ("pgd", "admm"):
        result, _ = run(scan, CT_256, name=name, model="ct-lpn")
        assert result.record["theorem"]["covered"]
        rows.append((f"`ct-lpn`, {name.upper()}", result_psnr(result)))
    refined, _ = run(scan, CT_256, name="pgd", model="ct-lpn", refiner="ct-refiner")
    rows.append(("`ct-lpn`, PGD, with `ct-refiner`", result_psnr(refined)))
    print(f"{len(scan.data)} slices of {len(paths)} test subjects, 256², 60 views\n")
    print_table(
        ["Method", "PSNR (dB)", "Over FBP", "Over TV"],
        [(name, psnr, psnr - fbp, psnr - tv) for name, psnr in rows],
    )


if __name__ == "__main__":
    main()
