"""An association with the archive, and the true cause when there can be none."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydicom import uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_RJ

from proxedge.workflows.serving.outbox import NotSentError, OutageError, Store
from proxedge.workflows.serving.peers import Archive

_SECONDS, _PROBE_SECONDS = 30, 5
_BROKE_OFF = "the archive broke off, or did not answer"
_REJECTIONS = {  # by source and reason: PS3.8 9.3.4
    (1, 3): "it does not know the calling title, which --title gives",
    (1, 7): "it does not answer to the called title, which --send gives",
    (3, 1): "it is congested",
    (3, 2): "it is at its limit of associations",
}


@dataclass(frozen=True)
class Sender:
    archive: Archive
    title: str
    tls: ssl.SSLContext | None

    @contextmanager
    def connect(self, example: Path) -> Iterator[Store]:
        link = self._associated(read_file_meta_info(example).MediaStorageSOPClassUID)
        try:
            yield partial(_store, link)
        finally:
            link.release()

    def _associated(self, kind: uid.UID) -> Association:
        node, archive, opened = AE(self.title), self.archive, threading.Event()
        node.connection_timeout = node.acse_timeout = node.dimse_timeout = _SECONDS
        node.add_requested_context(kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])

        def on_open(event: Any) -> None:
            connection = event.assoc.dul.socket.socket
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(_SECONDS)
            opened.set()

        rejections: list[tuple[int, int]] = []
        try:
            link = node.associate(
                archive.host,
                archive.port,
                ae_title=archive.title,
                tls_args=(self.tls, archive.host) if self.tls else None,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, on_open),
                    (evt.EVT_PDU_RECV, partial(_keep, rejections)),
                ],
            )
        except (OSError, ValueError):
            raise OutageError("the archive's host name is unknown") from None
        if link.is_established:
            return link
        if link.rejected_contexts:
            raise NotSentError(f"the archive does not take {kind.name}")
        if rejections:
            reason = _REJECTIONS.get(rejections[0], "source {}, reason {}".format(*rejections[0]))
            raise OutageError(f"the archive rejects the association: {reason}")
        if not opened.is_set():
            raise OutageError(self._why_unreachable())
        doubt = "refuse this node's TLS certificate" if self.tls else "want TLS"
        raise OutageError(f"the archive connects, but gives no DICOM answer: it may {doubt}")

    def _why_unreachable(self) -> str:
        """pynetdicom keeps the error to itself, so the connection is tried once more."""
        host, is_connected = self.archive.host, False
        try:
            with socket.create_connection((host, self.archive.port), _PROBE_SECONDS) as plain:
                is_connected = True
                if self.tls:
                    self.tls.wrap_socket(plain, server_hostname=host).close()
        except ssl.SSLCertVerificationError as error:
            return f"the archive's TLS certificate fails its check ({error.verify_message})"
        except OSError as error:
            cause = getattr(error, "reason", None) or error.strerror or "timed out"
            what = "TLS with the archive fails" if is_connected else "the archive cannot be reached"
            return f"{what} ({cause})"
        return "the archive could not be reached"


def _keep(rejections: list[tuple[int, int]], event: Any) -> None:
    """As it arrives, since pynetdicom can miss a rejection that is followed by a quick close."""
    if isinstance(event.pdu, A_ASSOCIATE_RJ):
        rejections.append((event.pdu.source or 0, event.pdu.reason_diagnostic or 0))


def _store(link: Association, file: Path) -> int:
    try:
        status = link.send_c_store(file).get("Status")
    except (AttributeError, OSError, RuntimeError):  # each can mean that the link has closed
        status = None
    if status is None:
        raise NotSentError(_BROKE_OFF)
    return int(status)
