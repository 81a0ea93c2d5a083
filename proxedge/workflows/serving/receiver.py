"""Taking scans by DICOM C-STORE. Nothing is acknowledged before it is on disk."""

import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from socketserver import BaseServer
from typing import Any

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_RELEASE
from pynetdicom.transport import ThreadedAssociationServer

from proxedge.errors import ProxedgeError
from proxedge.workflows.serving.monitor import LOG
from proxedge.workflows.serving.peers import Callers
from proxedge.workflows.serving.spool import RefusedError, Spool

MOST_CONNECTIONS = 16
MOST_BYTES = 2**29
"""Of one object, which is held in memory until it is whole."""
_GREETING_SECONDS, _IDLE_SECONDS = 30, 600
_MOST_TURNED_AWAY, _REQUEST_BYTES = 48, 2**18
"""So many more connections at a time are heard out, to be told to try again."""
_LOCAL_LIMIT_EXCEEDED = (2, 3, 2)  # transient: PS3.8 9.3.4
_VERIFICATION = "1.2.840.10008.1.1"
_SYNTAXES = [  # by preference; deflated data could grow without bound
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless),
    *(uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.RLELossless),
    *(uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless),
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit),
]


class _Call:
    """One association."""

    def __init__(
        self, association: Association, spool: Spool, address: str, has_place: bool
    ) -> None:
        self.association, self.spool, self.address = association, spool, address
        self.transfer, self.held = spool.begin(), 0
        self.most = MOST_BYTES if has_place else _REQUEST_BYTES
        self._causes: set[str] = set()
        self._is_released = False
        link: Any = association.dul.socket
        link.recv = self._limited(link.recv)
        self._closed = threading.Event()
        association.bind(evt.EVT_CONN_CLOSE, lambda _: self._closed.set())
        association.bind(evt.EVT_C_STORE, self._store)
        association.bind(evt.EVT_ACSE_RECV, self._note_release)
        if has_place:
            association.bind(evt.EVT_REJECTED, self._note_rejection)
        else:
            association.bind(evt.EVT_REQUESTED, self._turn_away)

    def see_through(self) -> None:
        """The association's thread outlives a connection that only probed the port."""
        while self.association.is_alive() and not self._closed.wait(1):
            pass
        if self.transfer.brought and not self._is_released:
            LOG.warning("The transfer from %s broke off.", self.address)
        self.spool.end(self.transfer, is_released=False)

    def _limited(self, receive: Callable[[int], bytearray]) -> Callable[[int], bytearray]:
        """pynetdicom would read whatever length a caller states."""

        def limited(count: int) -> bytearray:
            self.held += count
            if self.held > self.most:
                LOG.warning("Cut off %s: an object is over %d MiB.", self.address, MOST_BYTES >> 20)
                raise ConnectionAbortedError
            return receive(count)

        return limited

    def _store(self, event: evt.Event) -> int:
        data, self.held = event.encoded_dataset(), 0
        try:
            self.spool.receive(self.transfer, data)
        except RefusedError as refusal:
            if str(refusal) not in self._causes:
                LOG.warning("Refused an object from %s: %s.", self.address, refusal)
            self._causes.add(str(refusal))
            return refusal.status
        return 0

    def _turn_away(self, event: evt.Event) -> None:
        self.association.acse.send_reject(*_LOCAL_LIMIT_EXCEEDED)
        self.association.kill()

    def _note_release(self, event: Any) -> None:
        """Before it is answered, so that a caller that ended well is known to have."""
        if isinstance(event.primitive, A_RELEASE):
            self._is_released = True
            self.spool.end(self.transfer, is_released=True)

    def _note_rejection(self, event: evt.Event) -> None:
        LOG.warning("Turned away %s: its title is not allowed.", self.address)


class _Server(ThreadedAssociationServer):
    """A connection keeps its thread and its place until it ends. A slow one holds up none."""

    daemon_threads, request_queue_size = True, 4 * MOST_CONNECTIONS

    def __init__(self, *usual: Any, spool: Spool, callers: Callers, tls: Any, **more: Any) -> None:
        super().__init__(*usual, **more)
        self.spool, self.callers, self.tls = spool, callers, tls
        self.places, self.own = threading.Semaphore(MOST_CONNECTIONS), threading.local()
        self.threads = threading.Semaphore(MOST_CONNECTIONS + _MOST_TURNED_AWAY)
        self.bind(evt.EVT_CONN_OPEN, self._begin)

    def _begin(self, event: Any) -> None:
        self.own.call = _Call(event.assoc, self.spool, event.address[0], self.own.has_place)

    def verify_request(self, request: Any, address: Any) -> bool:
        if not self.callers.may_connect(address[0]):
            LOG.warning("Turned away %s: its address is not allowed.", address[0])
            return False
        return self.threads.acquire(blocking=False)

    def process_request_thread(self, request: Any, address: Any) -> None:
        self.own.has_place = self.places.acquire(blocking=False)
        if not self.own.has_place:
            LOG.warning("Turned away %s: %d are connected.", address[0], MOST_CONNECTIONS)
        try:
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request.settimeout(_GREETING_SECONDS)
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            self.finish_request(request, address)
            self.own.call.see_through()
        except OSError as error:
            LOG.warning("Turned away %s: %s.", address[0], getattr(error, "reason", "it hung up"))
        finally:
            request.close()
            self.threads.release()
            if self.own.has_place:
                self.places.release()


@contextmanager
def listening(
    address: tuple[str, int], title: str, spool: Spool, callers: Callers, tls: ssl.SSLContext | None
) -> Iterator[int]:
    """Yields the port. A caller may use any title for this node."""
    node = AE(title)
    for kind in (_VERIFICATION, *(x.abstract_syntax for x in AllStoragePresentationContexts)):
        node.add_supported_context(str(kind), list(_SYNTAXES))
    node.require_calling_aet = callers.titles
    node.maximum_associations = sys.maxsize  # `_Server` counts, and does so before a handshake
    node.acse_timeout, node.network_timeout = _GREETING_SECONDS, _IDLE_SECONDS
    node.maximum_pdu_size = 2**17
    try:
        server = node.make_server(
            address, server_class=_Server, spool=spool, callers=callers, tls=tls
        )
    except (OSError, ValueError) as error:
        raise ProxedgeError(
            f"Cannot listen on {address[0]}, port {address[1]}: "
            f"{getattr(error, 'strerror', error)}. Choose another --host or --listen."
        ) from error
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    try:
        yield server.server_address[1]
    finally:
        BaseServer.shutdown(server)
        node.shutdown()
        server.server_close()
