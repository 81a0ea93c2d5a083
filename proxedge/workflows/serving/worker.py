"""Taking the spool's scans in turn. What goes wrong with one is kept from the others."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from proxedge.errors import DeviceError, ProxedgeError, WriteError
from proxedge.files.atomic import writing
from proxedge.files.volumes import Input
from proxedge.workflows.batch.failures import refusing
from proxedge.workflows.certify import warn_about
from proxedge.workflows.pipeline import check_device
from proxedge.workflows.serving.drift import Drift
from proxedge.workflows.serving.inbox import Inbox
from proxedge.workflows.serving.instances import hashed
from proxedge.workflows.serving.monitor import LOG, cause_of, now
from proxedge.workflows.serving.publishing import GrewError, Publisher, inputs_in

_MOST_STARTS = 10
_PAUSE_SECONDS = 10
_BROKE_OFF = (
    "Its transfer broke off and was not taken up again, so slices may be missing. Send it again. "
    "To reconstruct it as it is, move what is in `scan` into the inbox."
)
_ENDS_SERVER = (
    f"The server ended {_MOST_STARTS} times while it worked on this scan. It may need more memory "
    "than there is: try it with `proxedge reconstruct`."
)


def _starts(folder: Path) -> int:
    """How often a server began on it, and did not live to see it through."""
    return len(list(folder.glob("start-*")))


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
    def __init__(self, inbox: Inbox, publisher: Publisher, drift: Drift | None) -> None:
        self.inbox, self.spool, self.publisher, self.drift = inbox, inbox.spool, publisher, drift
        self.working_on: str | None = None
        self.last_result: str | None = None
        self.problem: str | None = None
        self._paused_until: dict[str, float] = {}

    def step(self) -> bool:
        """Look at the inbox, and deal with one scan. False if none was ready."""
        try:
            self.inbox.poll()
            ready, growing, time = self.spool.ready(), self.inbox.growing(), self.spool.clock()
            due = [x for x in ready if x not in growing and self._paused_until.get(x, 0) <= time]
            if due:
                scan = self.working_on = min(due, key=lambda x: _starts(self.spool.folder(x)))
                self._paused_until[scan] = time + _PAUSE_SECONDS
                self._deal_with(scan, ready[scan])
                del self._paused_until[scan]
            if not self._paused_until:
                self.problem = None
            return bool(due)
        except (OSError, WriteError) as error:
            if self.problem != (problem := f"Cannot read or write: {cause_of(error)}."):
                LOG.error("%s Scans wait until that is mended.", problem)
            self.problem = problem
            return False
        finally:
            self.working_on = None

    def _deal_with(self, scan: str, version: int) -> None:
        folder = self.spool.folder(scan)
        folder.mkdir(exist_ok=True)
        if self.spool.is_unfinished(scan):
            reasons = [_BROKE_OFF]
        elif _starts(folder) >= _MOST_STARTS:
            reasons = [_ENDS_SERVER]
        else:
            (start := folder / f"start-{_starts(folder)}").touch()
            try:
                reasons = self._publish_all(scan, version)
            except GrewError:
                start.unlink()
                return LOG.info("Scan %s: more of it has come, so it waits again.", scan)
            except (OSError, WriteError):
                start.unlink()
                raise
        for file in folder.glob("start-*"):
            file.unlink()
        shutil.rmtree(folder / "work", ignore_errors=True)
        reason = "\n".join(reasons).replace(f"{folder}{os.sep}", "")
        if self.spool.close(scan, version, reason) and reason:
            LOG.error("Scan %s: failed. The reason is in failed/%s/reason.txt.", scan, scan)

    def _publish_all(self, scan: str, version: int) -> list[str]:
        """Why each volume failed that did."""
        folder, reasons = self.spool.folder(scan), list[str]()
        items: list[Input] = []
        with _warnings_logged(scan, folder / "scan"):
            with self._blamed_on_the_scan(reasons):
                items = refusing(lambda x: inputs_in(x, self.publisher.pipeline), folder)
                if not items:
                    LOG.info("Scan %s: passed over, as no scan or as proxedge's own.", scan)
            for part, item in enumerate(items, 1):
                with self._blamed_on_the_scan(reasons):
                    refusing(partial(self._publish, scan, version, part), item)
        return reasons

    @contextmanager
    def _blamed_on_the_scan(self, reasons: list[str]) -> Iterator[None]:
        try:
            yield
        except (GrewError, WriteError):
            raise
        except ProxedgeError as error:
            if isinstance(error, DeviceError):
                check_device(self.publisher.pipeline)  # if that fails too, only a restart helps
            reasons.append(str(error))

    def _publish(self, scan: str, version: int, part: int, item: Input) -> None:
        def has_grown() -> bool:
            self.inbox.poll()
            return scan in self.inbox.growing() or self.spool.has_grown(scan, version)

        began = self.spool.clock()
        with writing(self.publisher.out):
            done = self.publisher.publish(self.spool.folder(scan), item, part, has_grown)
        if done is None:
            return LOG.info("Scan %s: unchanged since it was published.", scan)
        self.last_result, seconds = now(), self.spool.clock() - began
        count = len(done.record["slices"])
        LOG.info("Scan %s: published %d slice(s), in %.1f s.", scan, count, seconds)
        warn_about(done.record, scan)
        if self.drift:
            self.drift.add(hashed(done.subject or scan), done.record["calibration"])
            if self.drift.warning:
                LOG.warning("%s", self.drift.warning)
