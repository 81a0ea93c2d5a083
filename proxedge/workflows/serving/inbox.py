"""Moving scans from a watched folder into the spool, once they have stopped growing."""

import errno
import os
import shutil
import stat
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from proxedge.errors import WriteError
from proxedge.files.atomic import atomic_copy, atomic_write, flush_names
from proxedge.files.dicom.series import name_pattern
from proxedge.files.dicom.stacks import grouped
from proxedge.files.formats import DICOM, JPEG, format_of, suffix_of
from proxedge.files.volumes import stem_of
from proxedge.workflows.batch.inputs import SCAN_SUFFIXES, is_visible
from proxedge.workflows.serving.instances import Instance, hashed, identify
from proxedge.workflows.serving.monitor import LOG, cause_of
from proxedge.workflows.serving.spool import Spool

_BEING_WRITTEN = (".part", ".partial", ".filepart", ".tmp")
_TAKEN = ".proxedge-taken-"
_EMPTY_FOLDER_SECONDS = 3600
_FEW_FILES, _SECONDS_A_FILE = 50, 0.001
"""Each further file or folder delays the next look, which so takes a bounded share of time."""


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


@contextmanager
def _noting_errors(causes: Counter[str]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # its writer has just renamed it
    except (OSError, WriteError) as error:
        causes[f"they cannot be moved ({cause_of(error)})"] += 1


class Inbox:
    """A file or a folder at the top is one scan, but DICOM files are sorted by their series."""

    def __init__(self, folder: Path, spool: Spool) -> None:
        self.folder, self.spool = folder, spool
        self._seen: dict[Path, _Seen] = {}
        self._next_look = spool.clock()
        self.growing: set[str] = set()
        """The series of which files are still here."""
        self.problems: list[str] = []
        """They name no entry, since that may be named after a patient."""

    def poll(self) -> None:
        if self.spool.clock() < self._next_look:
            return
        causes = Counter[str]()
        groups = self._groups(causes)
        count = len(groups) + len(self._seen)
        for group, files in groups.items():
            with _noting_errors(causes):
                if cause := self._take_if_quiet(group, files):
                    causes[cause] += 1
        self.growing = {seen.instance.scan for seen in self._seen.values() if seen.instance}
        self._next_look = self.spool.clock() + _SECONDS_A_FILE * (count - _FEW_FILES)
        problems = [f"In the inbox, {n} scan(s) wait, since {x}." for x, n in causes.items()]
        for problem in set(problems) - set(self.problems):
            LOG.error("%s", problem)
        self.problems = problems

    def _groups(self, causes: Counter[str]) -> dict[Path | str, list[Path]]:
        """The files of each entry, or of each series among loose files."""
        before, self._seen = self._seen, {}
        groups: dict[Path | str, list[Path]] = defaultdict(list)
        try:
            entries = sorted(self.folder.iterdir())
        except OSError as error:
            entries, causes[f"the inbox itself cannot be read ({cause_of(error)})"] = [], 1
        for entry in entries:
            with _noting_errors(causes):
                if entry.name.startswith(_TAKEN):
                    self._finish_taking(entry)
                elif not entry.name.startswith("."):
                    seen = {file: self._look(file, before.get(file)) for file in _walk(entry)}
                    self._seen |= seen
                    loose = seen[entry].instance if entry in seen else None
                    groups[loose.scan if loose else entry] += seen
        return groups

    def _look(self, file: Path, before: _Seen | None) -> _Seen:
        status = file.lstat()
        signature = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if before and before.signature == signature:
            return before
        may_read = stat.S_ISREG(status.st_mode) and not _is_hidden(file.relative_to(self.folder))
        instance = identify(file) if may_read and format_of(file) == DICOM else None
        return _Seen(signature, self.spool.clock(), instance)

    def _take_if_quiet(self, group: Path | str, files: list[Path]) -> str | None:
        """Why it is stuck, if it is."""
        if not files:
            _tidy(Path(group))
            return None
        seen = [self._seen[file] for file in files]
        quiet = self.spool.clock() - max(each.since for each in seen)
        if quiet < self.spool.settle:
            return None
        if endings := {file.suffix.lower() for file in files} & {*_BEING_WRITTEN}:
            cause = f"a file that ends in {min(endings)} has stopped growing: rename or remove it"
            return cause if quiet >= self.spool.patience else None
        if not self.spool.has_room(sum(each.signature[0] for each in seen)):
            return "the disk of --out has no room for them"
        slices = {name_pattern(file) for file in files if self._seen[file].instance}
        others = {name_pattern(file) for file in files if not self._seen[file].instance}
        # A file that is named like slices, and is none, may be a damaged one of any series here.
        if slices and slices.isdisjoint(others):
            self._take_series(files)
        else:
            self._take_whole(Path(group))
        for file in files:
            del self._seen[file]
        return None

    def _take_series(self, files: list[Path]) -> None:
        """What is no scan goes along with the first series. Other scans wait for their turn."""
        instances = {file: each for file in files if (each := self._seen[file].instance)}
        ways = {file: file.relative_to(self.folder) for file in files}
        others = [file for file in files if file not in instances]
        companions = [file for file in others if _is_hidden(ways[file]) or not _may_be_input(file)]
        for own in grouped(instances, lambda file: instances[file].scan):
            scan = instances[own[0]].scan
            with self.spool.moving_in(scan, [instances[file] for file in own]) as folder:
                _name(folder, self.folder / ways[own[0]].parts[0])
                while companions:
                    _move(file := companions.pop(), folder.with_name("beside") / ways[file])
                for file in own:
                    _move(file, folder / instances[file].name)

    def _take_whole(self, entry: Path) -> None:
        """It is first hidden in one step, so that no kill leaves a part to pass for a scan."""
        taken = self.folder / f"{_TAKEN}{uuid.uuid4().hex}"
        taken.mkdir()
        entry.rename(taken / entry.name)
        self._finish_taking(taken)

    def _finish_taking(self, taken: Path) -> None:
        scan, entries = hashed(taken.name), list(taken.iterdir())
        if entries or self.spool.breaks(scan):
            with self.spool.moving_in(scan, []) as folder:
                for entry in entries:
                    _name(folder, entry)
                    for file in list(_walk(entry)):
                        _move(file, folder / file.relative_to(taken))
        shutil.rmtree(taken)
