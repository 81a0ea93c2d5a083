"""Moving scans from a watched folder into the spool, once they have stopped growing."""

import errno
import os
import shutil
import stat
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from proxedge.errors import WriteError
from proxedge.files.atomic import atomic_copy, atomic_write, flush_names
from proxedge.files.dicom.series import name_pattern
from proxedge.files.formats import DICOM, JPEG, format_of, suffix_of
from proxedge.files.volumes import stem_of
from proxedge.workflows.batch.inputs import SCAN_SUFFIXES, is_visible
from proxedge.workflows.serving.instances import Instance, hashed, identify
from proxedge.workflows.serving.monitor import LOG, cause_of
from proxedge.workflows.serving.spool import Spool, Transfer

_BEING_WRITTEN = (".part", ".partial", ".filepart", ".tmp")
_TAKEN = ".proxedge-taken-"
_EMPTY_FOLDER_SECONDS = 3600


@dataclass(frozen=True)
class _Seen:
    signature: tuple[int, int, int]
    since: float
    instance: Instance | None


def _walk(entry: Path) -> Iterator[Path]:
    """All but folders. No link is followed."""
    if entry.is_symlink() or not entry.is_dir():
        yield entry
    else:
        for inner in entry.iterdir():
            yield from _walk(inner)


def _is_hidden(file: Path) -> bool:
    return not all(map(is_visible, file.parts))


def _move(source: Path, target: Path) -> None:
    """A kill leaves the file in one place or in both."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if source.is_symlink() or not source.is_file():
            target.unlink(missing_ok=True)
            target.symlink_to(os.devnull)  # it is refused in its turn, and never read
        else:
            atomic_copy(source, target)
        flush_names(target.parent)
        source.unlink()


def _may_be_input(file: Path) -> bool:
    return suffix_of(file) in {*SCAN_SUFFIXES} - {*JPEG.suffixes}


def _name(folder: Path, entry: Path) -> None:
    """Results are named after the entry that first brought their scan."""
    if not (file := folder.with_name("name.txt")).exists() and not any(folder.iterdir()):
        with atomic_write(file) as stream:
            stream.write(os.fsencode(entry.name if entry.is_dir() else stem_of(entry)))


def _tidy(folder: Path) -> None:
    """An emptied folder stays for a while, since late slices may still come to it."""
    inner = [Path(each) for each, _, _ in os.walk(folder, topdown=False)]
    if all(time.time() - each.stat().st_mtime > _EMPTY_FOLDER_SECONDS for each in inner):
        for each in inner:
            each.rmdir()


class Inbox:
    """A file or a folder at the top is one scan, but DICOM files are sorted by their series."""

    def __init__(self, folder: Path, spool: Spool) -> None:
        self.folder, self.spool = folder, spool
        self._seen: dict[Path, _Seen] = {}
        self._complained: set[str] = set()

    def growing(self) -> set[str]:
        """The series of which files are still here."""
        return {seen.instance.scan for seen in self._seen.values() if seen.instance}

    def poll(self) -> None:
        before, self._seen = self._seen, {}
        groups: dict[Path | str, list[Path]] = defaultdict(list)
        errors = []
        for entry in sorted(self.folder.iterdir()):
            try:
                if entry.name.startswith(_TAKEN):
                    self._finish_taking(entry)
                elif not entry.name.startswith("."):
                    seen = {file: self._look(file, before.get(file)) for file in _walk(entry)}
                    self._seen |= seen
                    loose = seen[entry].instance if entry in seen else None
                    groups[loose.scan if loose else entry] += seen
            except (OSError, WriteError) as error:
                errors.append(error)
        for group, files in groups.items():
            try:
                self._take_if_quiet(group, files)
            except (OSError, WriteError) as error:
                errors.append(error)
        causes = {cause_of(x) for x in errors if not isinstance(x, FileNotFoundError)}
        for cause in causes - self._complained:
            LOG.error("A scan cannot be taken from the inbox: %s.", cause)
        self._complained = causes

    def _look(self, file: Path, before: _Seen | None) -> _Seen:
        status = file.lstat()
        signature = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if before and before.signature == signature:
            return before
        may_read = stat.S_ISREG(status.st_mode) and not _is_hidden(file.relative_to(self.folder))
        instance = identify(file) if may_read and format_of(file) == DICOM else None
        return _Seen(signature, self.spool.clock(), instance)

    def _take_if_quiet(self, group: Path | str, files: list[Path]) -> None:
        if not files:
            return _tidy(Path(group))
        seen = [self._seen[file] for file in files]
        quiet = self.spool.clock() - max(each.since for each in seen)
        if quiet < self.spool.settle or any(x.suffix.lower() in _BEING_WRITTEN for x in files):
            return
        if not self.spool.has_room(sum(each.signature[0] for each in seen)):
            return
        slices = {name_pattern(file) for file in files if self._seen[file].instance}
        others = {name_pattern(file) for file in files if not self._seen[file].instance}
        # A file that is named like slices, and is none, may be a damaged one of any series here.
        if slices and slices.isdisjoint(others):
            self._take_series(files)
        else:
            self._take_whole(Path(group))
        for file in files:
            del self._seen[file]

    def _take_series(self, files: list[Path]) -> None:
        """What is no scan goes along with the first series. Other scans wait for their turn."""
        instances = {file: each for file in files if (each := self._seen[file].instance)}
        first = next(iter(instances.values()))
        with self._transfer() as transfer:
            for file in (file for file in files if file not in instances):
                if _is_hidden(way := file.relative_to(self.folder)) or not _may_be_input(file):
                    with self.spool.adding(first.scan, transfer) as folder:
                        _move(file, folder.with_name("beside") / way)
            for file, instance in instances.items():
                with self.spool.adding(instance.scan, transfer) as folder:
                    _name(folder, self.folder / file.relative_to(self.folder).parts[0])
                    _move(file, folder / instance.name)

    def _take_whole(self, entry: Path) -> None:
        """It is first hidden in one step, so that no kill leaves a part to pass for a scan."""
        taken = self.folder / f"{_TAKEN}{uuid.uuid4().hex}"
        taken.mkdir()
        entry.rename(taken / entry.name)
        self._finish_taking(taken)

    def _finish_taking(self, taken: Path) -> None:
        with self._transfer() as transfer:
            for entry in taken.iterdir():
                with self.spool.adding(hashed(taken.name), transfer) as folder:
                    _name(folder, entry)
                    for file in list(_walk(entry)):
                        _move(file, folder / file.relative_to(taken))
        shutil.rmtree(taken)

    @contextmanager
    def _transfer(self) -> Iterator[Transfer]:
        transfer, whole = Transfer(self.spool.clock()), set[str]()
        try:
            yield transfer
            whole = transfer.scans
        finally:
            self.spool.end(transfer, whole, settled=True)
