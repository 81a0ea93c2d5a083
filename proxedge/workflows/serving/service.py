"""The parts of a server, put together. It has no thread or socket, and time is its `clock`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from proxedge.files.formats import Format
from proxedge.workflows.pipeline import Pipeline
from proxedge.workflows.serving.drift import Drift
from proxedge.workflows.serving.inbox import Inbox
from proxedge.workflows.serving.ledger import Ledger
from proxedge.workflows.serving.monitor import now
from proxedge.workflows.serving.outbox import Connect, Outbox
from proxedge.workflows.serving.publishing import Publisher
from proxedge.workflows.serving.spool import Spool
from proxedge.workflows.serving.takeover import take_over
from proxedge.workflows.serving.worker import Worker

_MOST_PROBLEMS = 10


class Service:
    """Objects go into `spool`, `worker.step` publishes them, and `outbox.send_results` sends."""

    def __init__(
        self,
        pipeline: Pipeline,
        inbox: Path,
        out: Path,
        *,
        format: Format,
        settle: float,
        reserve_bytes: float,
        series: str | None = None,
        connect: Connect | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.out, self.ledger = out, Ledger(out / "ledger.sqlite")
        try:
            take_over(out, self.ledger)
            self.spool = Spool(out, self.ledger, settle, reserve_bytes, clock)
            self.outbox = Outbox(out / "outbox", self.ledger, connect, clock) if connect else None
            self.drift = Drift(pipeline.calibration, out) if pipeline.calibration else None
        except BaseException:
            self.close()
            raise
        publisher = Publisher(pipeline, self.ledger, out, format, self.outbox)
        self.worker = Worker(Inbox(inbox, self.spool), publisher, self.drift, series)

    def close(self) -> None:
        self.ledger.close()

    def status(self) -> dict[str, Any]:
        self.ledger.note()  # what a full disk has kept out of it
        unsent, failed = (len(list(self.out.glob(f"{x}/[!.]*"))) for x in ("outbox", "failed"))
        problems = [
            *(self.outbox.problems() if self.outbox else []),
            *["Results wait in the outbox, and no --send names an archive."]
            * bool(unsent and not self.outbox),
            *self.worker.inbox.problems,
            *self.worker.problems(),
            *(f"Scan {scan} waits, since {why}." for scan, why in self.spool.problems().items()),
        ]
        if len(problems) > _MOST_PROBLEMS:
            problems[_MOST_PROBLEMS:] = [f"There are {len(problems) - _MOST_PROBLEMS} more."]
        return {
            "updated": now(),
            "working_on": self.worker.working_on,
            "waiting": len(self.spool),
            "unsent": unsent,
            "failed": failed,
            "last_result": self.worker.last_result,
            "disk_full": not self.spool.has_room(1),
            "drift": self.drift and self.drift.warning,
            "problem": " ".join(problems) or None,
        }
