"""Sending results to an archive. Each waits in a folder until all of it has been accepted."""

import shutil
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom import uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE
from pynetdicom.status import code_to_category

from proxedge.files.atomic import read_json, write_json
from proxedge.workflows.serving.monitor import LOG
from proxedge.workflows.serving.peers import Archive

_LONGEST_WAIT = 300
_SECONDS = 30
_UNREACHABLE = "the archive cannot be reached"


@dataclass(frozen=True)
class Outbox:
    folder: Path
    archive: Archive
    title: str
    tls: ssl.SSLContext | None

    def parcels(self) -> list[Path]:
        """Their names begin with the time, so that a correction follows what it corrects."""
        return sorted(self.folder.glob("[0-9]*"))

    def send_results(self, ended: threading.Event) -> None:
        """Try those that are due. One that is refused holds up no other."""
        for sent in self.folder.glob(".sent-*"):
            shutil.rmtree(sent)
        for parcel in self.parcels():
            file = parcel / "retry.json"
            retry = read_json(file, absent={"tries": 0, "due": 0})
            if ended.is_set():
                return
            if not 0 < retry["due"] - time.time() <= _LONGEST_WAIT:  # clocks can be set back
                scan = parcel.name.partition("-")[2]
                if not (cause := self._send(sorted(parcel.rglob("*.dcm")), ended)):
                    parcel.rename(self.folder / f".sent-{parcel.name}")
                    LOG.info("Scan %s: sent.", scan)
                    continue
                wait = min(2 ** retry["tries"], _LONGEST_WAIT)
                LOG.warning("Scan %s: not sent, since %s. Next try in %d s.", scan, cause, wait)
                retry = {"tries": retry["tries"] + 1, "due": time.time() + wait, "cause": cause}
                write_json(file, retry)
            if retry["cause"] == _UNREACHABLE:
                return

    def _send(self, files: list[Path], ended: threading.Event) -> str:
        """Why it failed, if it did. Sending again is safe, since the UIDs stay the same."""
        node, archive = AE(self.title), self.archive
        node.connection_timeout = node.acse_timeout = node.dimse_timeout = _SECONDS
        kind = read_file_meta_info(files[0]).MediaStorageSOPClassUID
        node.add_requested_context(kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
        try:
            secured = (self.tls, archive.host) if self.tls else None
            link = node.associate(
                archive.host, archive.port, ae_title=archive.title, tls_args=secured
            )
        except (OSError, ValueError):  # its name is unknown
            return _UNREACHABLE
        if not link.is_established:
            if link.rejected_contexts:
                return f"the archive does not take {kind.name}"
            return "the archive rejects this node's title" if link.is_rejected else _UNREACHABLE
        try:
            connection: Any = link.dul.socket
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.socket.settimeout(_SECONDS)
            for file in files:
                if ended.is_set():
                    return "the server is stopping"
                if (status := link.send_c_store(file).get("Status")) is None:
                    return "the archive broke off"
                if code_to_category(status) not in ("Success", "Warning"):
                    return f"the archive answers with status {status:04X}"
        except (AttributeError, OSError, RuntimeError):  # each can mean that the link has closed
            return "the archive broke off"
        finally:
            link.release()
        return ""
