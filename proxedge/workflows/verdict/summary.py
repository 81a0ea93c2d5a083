"""The verdicts on a batch of results, in one line."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from proxedge.files.outputs import record_at


def describe_verdicts(results: Sequence[Path]) -> str:
    """Each reason and doubt has been given as a warning."""
    verdicts = [(record_at(path) or {})["calibration"] for path in results]
    counts = Counter(
        "NOT covered" if not x["covered"] else "IN DOUBT" if x["doubts"] else "covered"
        for x in verdicts
    )
    words = [f"{count} {word}" for word, count in counts.items()] if len(results) > 1 else counts
    return f"The calibration's verdict: {', '.join(words)}."
