"""A server of proxedge's, and other people's DICOM programs round it. All talk on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pydicom

from tests.dicoms import UNCHANGED, ct_series
from tests.toys import toml_text

LOOPBACK = "127.0.0.1"
# pynetdicom installs programs with the same names as DCMTK's.
_FOLDERS = [x for x in os.get_exec_path() if x != sysconfig.get_path("scripts")] + ["/usr/sbin"]
PROGRAMS = {
    name: shutil.which(name, path=os.pathsep.join(_FOLDERS))
    for name in ("storescu", "storescp", "Orthanc", "openssl")
}
_QUICK = os.environ | {"TCP_NODELAY": "1"}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return answer


def free_port():
    with socket.create_server((LOOPBACK, 0)) as holder:
        return holder.getsockname()[1]


def is_open(port):
    with suppress(OSError), socket.create_connection((LOOPBACK, port), 1):
        return True
    return False


def series(folder, number=1, slices=4, side=16, **tags):
    """A series' files, from its first position to its last."""
    values = np.random.default_rng(number).integers(-100, 100, (slices, side, side))
    ct_series(folder, values, SeriesInstanceUID=f"1.2.3.2.{number}", **tags)
    return [folder / f"IM{slices - index}" for index in range(slices)]


def store(port, files, *options):
    """Whether storescu had all of them acknowledged."""
    command = [PROGRAMS["storescu"], "-v", "-R", *options, LOOPBACK, str(port), *files]
    done = subprocess.run(command, capture_output=True, text=True, env=_QUICK, timeout=60)
    return not done.returncode and (done.stdout + done.stderr).count("(Success)") == len(files)


def by_series(files):
    found = {}
    for image in map(pydicom.dcmread, files):
        found.setdefault(image.SeriesInstanceUID, []).append(image)
    return found


@contextmanager
def _running(command, port):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=_QUICK, **quiet) as process:
        try:
            until(lambda: is_open(port))
            yield
        finally:
            process.terminate()


def storescp(folder, port, *options):
    folder.mkdir(exist_ok=True)
    return _running([PROGRAMS["storescp"], *options, "-od", folder, str(port)], port)


def orthanc(folder, port):
    """It keeps each object that it is sent as a file, two folders down."""
    folder.mkdir(exist_ok=True)
    settings = {"DicomPort": port, "DicomAet": "PACS", "HttpServerEnabled": False}
    settings |= {"StorageDirectory": str(folder), "IndexDirectory": str(folder)}
    (folder / "settings.json").write_text(json.dumps(settings))
    return _running([PROGRAMS["Orthanc"], folder / "settings.json"], port)


class Server:
    """`proxedge serve` in a process of its own. Leaving the block kills it."""

    def __init__(self, folder: Path, *options, tables=UNCHANGED, settle=0.3):
        self.inbox, self.out, self.port = folder / "inbox", folder / "out", free_port()
        self.stderr = folder / "stderr.txt"
        (folder / "p.toml").write_text(toml_text(tables))
        self.command = [sys.executable, "-m", "proxedge", "serve", "--protocol", folder / "p.toml"]
        self.command += ["--inbox", self.inbox, "--out", self.out, "--settle", settle]
        self.command += ["--listen", self.port, "--reserve", 0.01, *options]

    def start(self):
        with self.stderr.open("ab") as stream:
            self.process = subprocess.Popen(list(map(str, self.command)), stderr=stream)
        until(lambda: self.process.poll() or self.status().get("pid") == self.process.pid)
        assert self.process.poll() is None, self.stderr.read_text()
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    def status(self):
        file = self.out / "status.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def log(self):
        return (self.out / "serve.log").read_text()

    def held(self, place):
        return list((self.out / place).glob("[!.]*"))
