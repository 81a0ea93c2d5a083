"""A training run's loss and validation score, as a table and a plot beside its checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from proxedge.files.atomic import atomic_write

Row = tuple[int, float, float]
"""A step, the mean loss since the row before, and the validation score in dB."""


def write_log(checkpoint: Path, rows: Sequence[Row], score: str) -> None:
    from matplotlib.figure import Figure

    table, plot = (checkpoint.with_suffix(f".log.{kind}") for kind in ("csv", "png"))
    lines = ["step,loss,validation_db", *(f"{n},{loss:.6g},{db:.4f}" for n, loss, db in rows)]
    with atomic_write(table) as stream:
        stream.write("\n".join([*lines, ""]).encode())
    figure = Figure((8, 3), layout="constrained")
    for axes, column, label in zip(figure.subplots(1, 2), (1, 2), ("Loss", score), strict=True):
        axes.plot([row[0] for row in rows], [row[column] for row in rows], ".-", markersize=3)
        is_log = column == 1 and all(row[1] > 0 for row in rows)  # some losses are logarithms
        axes.set(xlabel="Step", ylabel=label, yscale="log" if is_log else "linear")
        axes.grid(alpha=0.3)
    with atomic_write(plot) as stream:
        figure.savefig(stream, format="png", dpi=110)
