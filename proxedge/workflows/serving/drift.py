"""Whether recent scans, as a group, are still like the calibration set."""

from pathlib import Path

import numpy as np

from proxedge.calib import Calibration
from proxedge.calib.novelty import DRIFT_ALARM, SUMMARIES, group_p_value
from proxedge.files.atomic import read_json, write_json
from proxedge.runtime.records import Verdict

_RECENT = 20


class Drift:
    """Keeps the latest scan of each of the last subjects, since one patient's are all alike."""

    def __init__(self, calibration: Calibration, folder: Path) -> None:
        self.reference = calibration.reference
        self.file = folder / f".recent-{calibration.certificate['id']}.json"
        self.recent = read_json(self.file, absent={})
        self.warning = self._warning()

    def add(self, subject: str, verdict: Verdict) -> None:
        if verdict["summary"]:
            others = [each for each in self.recent.items() if each[0] != subject]
            self.recent = dict([*others, (subject, verdict["summary"])][-_RECENT:])
            write_json(self.file, self.recent)
            self.warning = self._warning()

    def _warning(self) -> str | None:
        if not self.recent:
            return None
        names = ("slices", *SUMMARIES)
        rows = np.array([[each[name] for name in names] for each in self.recent.values()], float)
        chance, oddity = group_p_value(self.reference, rows[:, 1:], int(np.median(rows[:, 0])))
        if chance > DRIFT_ALARM:
            return None
        return (
            f"The last {len(rows)} subjects' scans have drifted from the calibration set (p = "
            f"{chance:.1g}; their {oddity}), so its guarantee may not hold. Find what changed, and "
            "audit or calibrate again."
        )
