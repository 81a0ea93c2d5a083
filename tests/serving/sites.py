"""The real service, with a clock that the test turns and an archive in memory."""

import shutil
import threading
from contextlib import contextmanager

import pydicom

import proxedge
from proxedge.files.formats import DICOM
from proxedge.workflows.serving.outbox import NotSentError, OutageError
from proxedge.workflows.serving.service import Service
from proxedge.workflows.serving.spool import RefusedError
from tests.dicoms import UNCHANGED
from tests.nodes import by_series

SETTLE = 10
PATIENCE = 20 * SETTLE


class Killed(BaseException):
    pass


class Archive:
    """It answers 0111 to what it has. `answer(image)` gives any other object's status."""

    def __init__(self):
        self.kept, self.offers, self.is_up = {}, [], True
        self.answer = lambda image: 0
        self.after_keeping = None
        """An error to raise once, in place of the answer."""

    @contextmanager
    def connect(self, example):
        if not self.is_up:
            self.offers.append(None)
            raise OutageError("the archive cannot be reached")
        yield self.store

    def store(self, file):
        self.offers.append(image := pydicom.dcmread(file))
        if image.SOPInstanceUID in self.kept:
            return 0x0111
        if (status := self.answer(image)) == 0 or status >> 12 == 0xB:
            self.kept[image.SOPInstanceUID] = image
            error, self.after_keeping = self.after_keeping, None
            if error:
                raise error
        return status

    def hang_up_once(self):
        self.after_keeping = NotSentError("the archive broke off")

    def series(self):
        """The images of each, in the order in which the series began to come."""
        found = {}
        for image in self.kept.values():
            found.setdefault(image.SeriesInstanceUID, []).append(image)
        return list(found.values())

    def sizes(self):
        return [len(images) for images in self.series()]


class Site:
    def __init__(self, folder, protocol=UNCHANGED, calibration=None, **options):
        self.inbox, self.out, self.time = folder / "inbox", folder / "out", 0
        for place in (self.inbox, self.out):
            place.mkdir(parents=True, exist_ok=True)
        self.pipeline = proxedge.Pipeline(protocol, calibration=calibration, device="cpu")
        self.archive, self.service = Archive(), None
        self.options = {"format": DICOM, "settle": SETTLE, "reserve_bytes": 0} | options
        self.restart()

    def restart(self):
        """As after a kill: nothing that is only in memory survives."""
        if self.service:
            self.service.ledger._database.close()
        outside = {"connect": self.archive.connect, "clock": lambda: self.time}
        self.service = Service(self.pipeline, self.inbox, self.out, **outside | self.options)
        self.spool = self.service.spool

    def wait(self, seconds=2 * SETTLE, stride=1):
        for _ in range(0, seconds, stride):
            while self.service.worker.step():
                pass
            if self.service.outbox:
                self.service.outbox.send_results(threading.Event())
            self.time += stride

    def outwait(self):
        """Until nothing that is missing is waited for, and every retry has been due."""
        self.wait(6 * PATIENCE, PATIENCE)

    def drop(self, files, folder="Doe John"):
        (self.inbox / folder).mkdir(exist_ok=True)
        for file in files:
            shutil.copy(file, self.inbox / folder)

    def send(self, files, ending="release", refused=()):
        """One association. The disk is full for those that are `refused`."""
        transfer, statuses = self.spool.begin(), []
        for file in files:
            self.spool.reserve = 1e30 if file in refused else 0
            try:
                statuses.append(self.spool.receive(transfer, file.read_bytes()) or 0)
            except RefusedError as refusal:
                statuses.append(refusal.status)
        self.spool.reserve = 0
        if ending != "open":
            self.spool.end(transfer, is_released=ending == "release")
        return statuses

    def sizes(self):
        return sorted(map(len, by_series(self.out.glob("*/image*.dcm")).values()))

    def reasons(self):
        return [file.read_text() for file in self.out.glob("failed/*/reason.txt")]

    @property
    def problem(self):
        return self.service.status()["problem"]
