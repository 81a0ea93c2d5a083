"""Taking the spool's scans in turn. What goes wrong with one is kept from the others."""

import os
import shutil
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from proxedge.errors import DeviceError, ProxedgeError, WriteError
from proxedge.files.atomic import writing
from proxedge.files.volumes import Input
from proxedge.workflows.batch.failures import refusing
from proxedge.workflows.certify import warn_about
from proxedge.workflows.serving.completeness import lack_on_record
from proxedge.workflows.serving.drift import Drift
from proxedge.workflows.serving.inbox import Inbox
from proxedge.workflows.serving.instances import hashed
from proxedge.workflows.serving.monitor import LOG, cause_of, now
from proxedge.workflows.serving.publishing import GrewError, Publisher
from proxedge.workflows.serving.selection import select

_MOST_STARTS = 10
_PAUSE_SECONDS = 10
_FAILURES_IN_A_ROW = 3
_MISMATCH = "has another protocol or model than the calibration"
_INCOMPLETE = (
    "It is incomplete: {}. Send the whole series again. To reconstruct it as it is, use "
    "`proxedge reconstruct`."
)
_ENDS_SERVER = (
    f"The server ended {_MOST_STARTS} times while it worked on this scan. It may need more memory "
    "than there is: try it with `proxedge reconstruct`."
)


@contextmanager
def _warnings_logged(scan: str, private: Path) -> Iterator[None]:
    """proxedge's own, but for those that name a scan's files."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", category=UserWarning, module="proxedge")
        yield
    for text in dict.fromkeys(str(each.message) for each in caught):
        if str(private) not in text:
            LOG.warning("Scan %s: %s", scan, text.removeprefix(f"{scan}: "))


class Worker:
    def __init__(
        self, inbox: Inbox, publisher: Publisher, drift: Drift | None, series: str | None
    ) -> None:
        self.inbox, self.spool, self.publisher = inbox, inbox.spool, publisher
        self.drift, self.series = drift, series
        self.working_on: str | None = None
        self.last_result: str | None = None
        self._queue = deque[str]()
        self._paused: dict[str, tuple[float, str]] = {}
        """Until when, and why."""
        self._failures, self._mismatch = 0, ""
        """Since the last result."""

    def problems(self) -> list[str]:
        found = [f"Scan {scan} waits: {why}." for scan, (_, why) in list(self._paused.items())]
        if self._mismatch:
            return [self._mismatch, *found]
        streak = f"The last {self._failures} scans have failed: see reason.txt in failed/."
        return [streak] * (self._failures >= _FAILURES_IN_A_ROW) + found

    def step(self) -> bool:
        """Look at the inbox, and deal with one scan. False if none was ready."""
        self.inbox.poll()
        if not self._queue:  # once for many scans, so that a backlog takes linear time
            self._queue.extend(self.spool.ready())
            self._mend_parcels()
        while self._queue:
            scan = self._queue.popleft()
            version = self.spool.version(scan)
            if version is not None and scan not in self.inbox.growing and self._is_due(scan):
                with self._working_on(scan):
                    self._deal_with(scan, version)
                return True
        return False

    def _is_due(self, label: str) -> bool:
        return label not in self._paused or self._paused[label][0] <= self.spool.clock()

    @contextmanager
    def _working_on(self, label: str) -> Iterator[None]:
        """A fault of the disk is none of the scan's, which is tried again."""
        self.working_on = label
        try:
            yield
            self._paused.pop(label, None)
        except (OSError, WriteError) as error:
            why = f"cannot read or write: {cause_of(error)}"
            if label not in self._paused:
                LOG.error("Scan %s: %s. It waits until that is put right.", label, why)
            self._paused[label] = self.spool.clock() + _PAUSE_SECONDS, why
        finally:
            self.working_on = None

    def _mend_parcels(self) -> None:
        for parcel in self.publisher.outbox.damaged() if self.publisher.outbox else ():
            if not parcel.is_past_mending and self._is_due(parcel.label):
                with self._working_on(parcel.label):
                    with self._blamed_on_the_scan([]), writing(parcel.folder):
                        if refusing(self.publisher.repack, parcel):
                            LOG.info("Scan %s: written again for the archive.", parcel.label)
                            continue
                    parcel.is_past_mending = True

    def _deal_with(self, scan: str, version: int) -> None:
        folder = self.spool.fetched(scan)
        if self.spool.starts(scan) >= _MOST_STARTS:
            reasons: list[str] | None = [_ENDS_SERVER]
        else:
            with self.spool.started(scan), _warnings_logged(scan, folder / "scan"):
                reasons = self._publish_all(scan, version)
        if reasons is None:
            return
        shutil.rmtree(folder / "work", ignore_errors=True)
        reason = "\n".join(dict.fromkeys(reasons)).replace(f"{folder}{os.sep}", "")
        if self.spool.close(scan, version, reason) and reason:
            LOG.error("Scan %s: failed. The reason is in failed/%s/reason.txt.", scan, scan)
            self._failures += 1
            # Other reasons may name files, and so patients.
            for line in (line for line in reasons if _MISMATCH in line):
                self._mismatch = f"Scan {scan} {line[line.index(_MISMATCH) :]}"

    def _publish_all(self, scan: str, version: int) -> list[str] | None:
        """Why each volume failed that did. None if the scan goes on waiting."""
        folder, reasons = self.spool.folder(scan) / "scan", list[str]()
        wanted: dict[Input, str] = {}
        with self._blamed_on_the_scan(reasons):
            protocol = self.publisher.pipeline.protocol
            chosen = refusing(lambda x: select(x, protocol, self.series), folder)
            if chosen.passed_over and not chosen.wanted:
                LOG.info("Scan %s: passed over: %s.", scan, "; ".join(sorted(chosen.passed_over)))
                return []
            wanted = chosen.wanted
        offered, held = self.spool.offered(scan), {file.name for file in folder.iterdir()}
        lack = lack_on_record(offered, held, bool(self.spool.breaks(scan)))
        if offered:  # it is one series, of which more may come
            lack = lack or next(filter(None, wanted.values()), "")
        if lack and self.spool.hold(scan, version, lack):
            LOG.warning("Scan %s: it waits for the rest, since %s.", scan, lack)
            return None
        if lack:
            return [*reasons, _INCOMPLETE.format(lack)]
        try:
            for part, (item, own_lack) in enumerate(wanted.items(), 1):
                with self._blamed_on_the_scan(reasons):
                    if own_lack:
                        raise ProxedgeError(f"{item}: {_INCOMPLETE.format(own_lack)}")
                    refusing(partial(self._publish, scan, version, part, len(offered)), item)
        except GrewError:
            LOG.info("Scan %s: more of it has come, so it waits again.", scan)
            return None
        return reasons

    @contextmanager
    def _blamed_on_the_scan(self, reasons: list[str]) -> Iterator[None]:
        try:
            yield
        except (GrewError, WriteError):
            raise
        except ProxedgeError as error:
            if isinstance(error, DeviceError):
                self.publisher.pipeline.check_device()  # if that fails too, only a restart helps
            reasons.append(str(error))

    def _publish(self, scan: str, version: int, part: int, objects: int, item: Input) -> None:
        def has_grown() -> bool:
            self.inbox.poll()
            return scan in self.inbox.growing or self.spool.has_grown(scan, version)

        began = self.spool.clock()
        with writing(self.publisher.out):
            done = self.publisher.publish(self.spool.folder(scan), item, part, objects, has_grown)
        if done is None:
            return LOG.info("Scan %s: unchanged since it was published.", scan)
        self.last_result, seconds = now(), self.spool.clock() - began
        self._failures, self._mismatch = 0, ""
        count = len(done.record["slices"])
        LOG.info("Scan %s: published %d slice(s), in %.1f s.", scan, count, seconds)
        warn_about(done.record, scan)
        if self.drift:
            self.drift.add(hashed(done.subject or scan), done.record["calibration"])
            if self.drift.warning:
                LOG.warning("%s", self.drift.warning)
