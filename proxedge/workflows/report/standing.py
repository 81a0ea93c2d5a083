"""What stands beside an interval in a page: the result's verdict, for that place."""

from collections.abc import Mapping
from typing import Any, TypedDict

from proxedge.calib.regions import REGIONS


class Standing(TypedDict):
    label: str
    """For beside the pointer."""
    words: str


def standing(verdict: Mapping[str, Any], has_promise: bool, promise: str) -> Standing:
    """`promise` is what the calibration promises at the place, or why it promises nothing."""
    if not (verdict["covered"] and has_promise):
        reason = promise if verdict["covered"] else verdict["reason"]
        return {"label": "NOT covered", "words": f"It is NOT covered. {reason}"}
    matched = verdict.get("matched")
    promise = f"{promise} {matched}" if matched else promise
    if doubts := verdict["doubts"]:
        words = " ".join(["The guarantee is IN DOUBT.", *doubts, promise])
        return {"label": "IN DOUBT: may not hold", "words": words}
    return {"label": "certified by match" if matched else "certified", "words": promise}


def pixel_standings(verdict: Mapping[str, Any] | None) -> list[Standing]:
    """Of a pixel outside the calibration's region, and of one in it."""
    if not verdict:
        return [{"label": "not calibrated", "words": "The interval is not calibrated."}]
    where = REGIONS[verdict["region"]]
    promise = f"On average, at most {100 * verdict['epsilon']:.12g}% of pixels {where} are missed."
    return [
        standing(verdict, False, f"The pixel is not {where}, where pixels were certified."),
        standing(verdict, True, promise),
    ]
