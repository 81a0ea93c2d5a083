"""A state machine that drives the service, and holds that no series is lost or published in part.

The model knows nothing of the ledger. It knows which slices a sender has offered, which were
acknowledged, and whether the sender has yet to come back after breaking off.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from proxedge.files.formats import WRITTEN
from proxedge.workflows.serving import publishing
from tests.dicoms import ct_slice, save
from tests.serving.sites import PATIENCE, SETTLE, Killed, Site

SLICES, PATIENTS = 5, ("A", "B")
STATES_ITS_COUNT = "B"
patients = st.sampled_from("AAB")  # more can go wrong with a series that states no count
places = st.integers(0, SLICES - 1)
runs = st.tuples(places, places).map(lambda ends: [*range(min(ends), max(ends) + 1)])
batches = st.one_of(
    runs, runs.map(lambda run: run[::-1]), st.lists(places, min_size=1, unique=True)
)


def write_series(folder, patient):
    """A slice's pixels are its place, after a hundred for each patient before."""
    first = 100 * PATIENTS.index(patient)
    tags = {"PatientID": patient, "SeriesInstanceUID": f"1.2.3.{ord(patient)}", "SliceThickness": 3}
    tags["ImagesInAcquisition"] = SLICES if patient == STATES_ITS_COUNT else None
    images = (
        ct_slice(np.full((4, 4), first + n, "i2"), 3 * n, InstanceNumber=n + 1, **tags)
        for n in range(SLICES)
    )
    return [save(image, folder / f"{patient}{n}.dcm") for n, image in enumerate(images)]


def is_whole(patient, slices):
    """As far as their headers can tell."""
    first, last = (0, SLICES - 1) if patient == STATES_ITS_COUNT else (slices[0], slices[-1])
    return slices == [*range(first, last + 1)]


def place_of(image):
    return round(float(pydicom.pixels.apply_modality_lut(image.pixel_array, image).mean()))


class Machine(RuleBasedStateMachine):
    def __init__(self, files, folder):
        super().__init__()
        self.files, self.folder = files, Path(tempfile.mkdtemp(dir=folder))
        self.site = Site(self.folder, format=WRITTEN["npz"])
        self.site.archive.answer = self.answer
        self.offered, self.acknowledged = defaultdict(set), defaultdict(set)
        self.broken_off, self.refused_by_archive = set(), set()
        self.published = defaultdict(list)
        """The slices of each result that has been in the folder."""
        self.kills, self.troubled, self.stale = 0, set(), []

    def answer(self, image):
        if image.PatientID in self.refused_by_archive:
            return 0xC000
        if image.SeriesInstanceUID not in {x.SeriesInstanceUID for x in self.archive.kept.values()}:
            latest = self.slices_in_folder()[image.PatientID]
            if latest != sorted(self.offered[image.PatientID]):
                self.stale.append(latest)  # the outbox would catch an assertion here
        return 0

    @property
    def archive(self):
        return self.site.archive

    def slices_in_folder(self):
        results = (np.load(file) for file in self.site.out.glob("*.npz"))
        return {
            PATIENTS[int(each["image"].max()) // 100]: [int(x.max()) % 100 for x in each["image"]]
            for each in results
        }

    @rule(patient=patients, batch=batches, ending=st.sampled_from(["release"] * 3 + ["abort"]))
    def send(self, patient, batch, ending):
        self._send(patient, batch, ending, ())

    @initialize(count=st.integers(0, 3), is_up=st.booleans())
    def begin_with_a_part(self, count, is_up):
        if count:
            self.send_and_pause("A", [*range(count)], is_up)

    @rule(patient=patients)
    def refuse_the_next_slice(self, patient):
        place = min(max(self.offered[patient], default=-1) + 1, SLICES - 1)
        self._send(patient, [place], "release", [place])

    @rule(patient=patients, skipped=st.integers(0, 1), is_up=st.booleans())
    def send_a_late_slice(self, patient, skipped, is_up):
        after = max(self.offered[patient], default=-1)
        self.send_and_pause(patient, [min(after + 1 + skipped, SLICES - 1)], is_up)

    @rule(patient=patients, batch=runs, is_up=st.booleans())
    def send_and_pause(self, patient, batch, is_up):
        self.archive.is_up = is_up
        self._send(patient, batch, "release", ())
        self.let_time_pass(SETTLE)

    @rule(patient=patients, batch=batches, count=st.integers(1, 2), at_first=st.booleans())
    def send_to_a_disk_that_is_full_for_a_while(self, patient, batch, count, at_first):
        self._send(patient, batch, "release", batch[:count] if at_first else batch[-count:])

    @rule(patient=patients, batch=batches)
    def kill_during_a_transfer(self, patient, batch):
        self._send(patient, batch, "open", ())
        self.site.restart()

    def _send(self, patient, batch, ending, refused):
        files = self.files[patient]
        statuses = self.site.send([files[n] for n in batch], ending, [files[n] for n in refused])
        assert statuses == [0xA700 if n in refused else 0 for n in batch]
        self.offered[patient] |= set(batch)
        self.acknowledged[patient] |= set(batch) - set(refused)
        if ending != "release" or any(statuses):
            self.troubled.add(patient)
        if ending != "release":
            self.broken_off.add(patient)
        elif set(batch).isdisjoint(refused):
            self.broken_off.discard(patient)

    @rule(patient=patients, batch=batches)
    def drop_in_the_inbox(self, patient, batch):
        self.site.drop([self.files[patient][n] for n in batch], patient)
        for _ in range(2):
            self.site.service.worker.inbox.poll()
            self.site.time += SETTLE
        self.offered[patient] |= set(batch)
        self.acknowledged[patient] |= set(batch)
        self.broken_off.discard(patient)

    @rule(seconds=st.sampled_from([1, SETTLE, SETTLE, 2 * PATIENCE]))
    def let_time_pass(self, seconds):
        self.site.time += seconds
        self._work()

    @rule(step=st.sampled_from(["_convert", "atomic_copy", "flush_names", "read_subject"]))
    def kill_while_publishing(self, step):
        def die(*_):
            raise Killed

        self.site.time += SETTLE
        with pytest.MonkeyPatch.context() as patch:
            if self.kills < 9:  # at the tenth, a scan is blamed
                patch.setattr(publishing, step, die)
            self._work()

    def _work(self):
        try:
            self.site.wait(1)
        except Killed:
            self.kills += 1
            self.site.restart()
        assert not self.stale, "the archive was offered a result that is known to lack slices"
        for patient, slices in self.slices_in_folder().items():
            if [slices] != self.published[patient][-1:]:
                self.published[patient].append(slices)
                assert slices == sorted(self.offered[patient]) == sorted(self.acknowledged[patient])
                assert is_whole(patient, slices)
                assert patient not in self.broken_off

    @rule(is_up=st.booleans(), refused=st.sets(patients, max_size=1))
    def change_the_archive(self, is_up, refused):
        self.archive.is_up, self.refused_by_archive = is_up, refused

    @rule(kills=st.booleans())
    def lose_the_archives_next_answer(self, kills):
        self.archive.hang_up_once()
        if kills:
            self.archive.after_keeping = Killed()

    @rule()
    def restart(self):
        self.site.restart()

    @invariant()
    def what_was_acknowledged_is_on_disk(self):
        held = list(self.site.out.glob("*/*/scan/*.dcm"))
        assert len(held) == sum(map(len, self.acknowledged.values()))

    def archived(self, patient):
        own = (images for images in self.archive.series() if images[0].PatientID == patient)
        return [sorted(place_of(image) % 100 for image in images) for images in own]

    def _settle(self):
        for _ in range(5):
            self.let_time_pass(2 * PATIENCE)

    def finish(self):
        """Each series is in the archive or has failed. Sent again whole, each gets there."""
        self.change_the_archive(True, set())
        self._settle()
        status = self.site.service.status()
        short = [x for x in PATIENTS if self.offered[x]]
        short = [x for x in short if self.archived(x)[-1:] != [sorted(self.offered[x])]]
        assert status["waiting"] == 0
        assert status["failed"] >= len(short)
        for patient in set(short) - self.troubled:
            assert not is_whole(patient, sorted(self.offered[patient])), "it is lost"
        for patient in PATIENTS:
            self.send(patient, [*range(SLICES)], "release")
        self.change_the_archive(True, {"A"})
        self._settle()
        assert self.archived("B") == [[*range(SLICES)]], "another patient holds it up"
        self.change_the_archive(True, set())
        self._settle()
        archived = self.archived("A")
        assert archived[-1] == [*range(SLICES)]
        assert archived == [slices for slices in self.published["A"] if slices in archived]
        idle = {"waiting": 0, "unsent": 0, "failed": 0, "problem": None}
        assert self.site.service.status().items() >= idle.items()

    def teardown(self):
        try:
            if sys.exc_info()[0] is None:
                self.finish()
        finally:
            self.site.service.close()
            shutil.rmtree(self.folder)


def test_no_series_is_lost_or_published_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "write_page", lambda *_, **__: None)  # most of the time
    files = {patient: write_series(tmp_path / "sent", patient) for patient in PATIENTS}
    limits = settings(
        max_examples=60, stateful_step_count=15, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: Machine(files, tmp_path), settings=limits)
