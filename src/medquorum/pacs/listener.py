"""C-ECHO and C-STORE, for listed callers."""

import io
import logging
import ssl
import threading
from collections.abc import Callable
from socketserver import BaseServer
from typing import Any

from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from medquorum.base.errors import MedquorumError, explain
from medquorum.pacs.arrival import Arrival, Status, Transfer
from medquorum.pacs.dimse import hang_up, without_delay
from medquorum.pacs.settings import Settings
from medquorum.scans.dicom import codecs

MOST_ASSOCIATIONS, MOST_INSTANCE_BYTES = 32, 2 * 10**9

_LOG = logging.getLogger(__name__)
_VERIFICATION = "1.2.840.10008.1.1"
_LOSSY = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
# Of those that a caller offers, the first here is chosen, so none is asked to lose detail.
_SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    *sorted(codecs.SYNTAXES, key=_LOSSY.__contains__),
]
_PACKET_BYTES, _HANDSHAKE_SECONDS, _IDLE_SECONDS = 1 << 20, 10, 300
_PERMANENTLY, _BY_USER, _UNKNOWN_CALLER = 1, 1, 3


class _Server(ThreadedAssociationServer):
    """It reads nothing from an address that is not listed."""

    daemon_threads, request_queue_size = True, 2 * MOST_ASSOCIATIONS
    settings: Settings
    tls: ssl.SSLContext | None

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not (listed := self.settings.admits(client_address[0])):
            _LOG.warning("Refused %s, which is not among the callers.", client_address[0])
        return listed

    def finish_request(self, request: Any, client_address: Any) -> None:
        """In the connection's own thread, so that a slow handshake holds up no other."""
        if self.tls:
            try:
                request.settimeout(_HANDSHAKE_SECONDS)
                request = self.tls.wrap_socket(request, server_side=True)
            except OSError as error:
                _LOG.warning("No TLS with %s: %s", client_address[0], explain(error))
                return
        request.settimeout(_IDLE_SECONDS)
        super().finish_request(request, client_address)


class Listener:
    def __init__(self, settings: Settings, open_transfer: Callable[[str], Transfer]) -> None:
        self._settings, self._open_transfer = settings, open_transfer
        self._transfers: dict[Association, Transfer] = {}
        self._bytes: dict[Association, int] = {}
        entity = AE(settings.ae_title)
        entity.require_called_aet, entity.maximum_associations = True, MOST_ASSOCIATIONS
        entity.maximum_pdu_size, entity.network_timeout = _PACKET_BYTES, _IDLE_SECONDS
        entity.add_supported_context(_VERIFICATION)
        # Also reports and plans: a sender gives up on a study when one object is turned down.
        for context in AllStoragePresentationContexts:
            entity.add_supported_context(context.abstract_syntax or "", list(_SYNTAXES))
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, without_delay),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_DATA_RECV, self._measure),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, self._close),
            (evt.EVT_ABORTED, self._close),
            (evt.EVT_CONN_CLOSE, lambda event: self._bytes.pop(event.assoc, None)),
        ]
        tls = settings.tls.context(listening=True) if settings.tls else None
        try:
            self._server = entity.make_server(
                (settings.host, settings.port), evt_handlers=handlers, server_class=_Server
            )
        except OSError as error:
            raise MedquorumError(
                f"Cannot listen for DICOM on {settings.host}:{settings.port}: {explain(error)} "
                "Choose another port."
            ) from error
        vars(self._server).update(settings=settings, tls=tls)
        self.port: int = self._server.server_address[1]

    def start(self) -> None:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        BaseServer.shutdown(self._server)
        self._server.server_close()

    def _admit(self, event: evt.Event) -> None:
        caller = event.assoc.requestor
        request: Any = caller.primitive
        title, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        if not self._settings.admits(caller.address or "", title):
            _LOG.warning("Refused %r at %s, which is not among the callers.", title, caller.address)
            event.assoc.acse.send_reject(_PERMANENTLY, _BY_USER, _UNKNOWN_CALLER)
            event.assoc.kill()
        elif called != self._settings.ae_title:
            _LOG.warning("Refused %r, which called %r and not us.", title, called)

    def _measure(self, event: Any) -> None:
        """An instance is held in memory until it is whole."""
        self._bytes[event.assoc] = self._bytes.get(event.assoc, 0) + len(event.data)
        if self._bytes[event.assoc] > MOST_INSTANCE_BYTES:
            _LOG.warning("Broke off an instance of over %d GB.", MOST_INSTANCE_BYTES // 10**9)
            hang_up(event.assoc)

    def _store(self, event: evt.Event) -> int:
        association, stream = event.assoc, io.BytesIO(event.encoded_dataset())
        self._bytes[association] = 0
        if not (arrival := Arrival.of(stream)):
            return int(Status.NOT_UNDERSTOOD)
        if association not in self._transfers:
            self._transfers[association] = self._open_transfer(association.requestor.ae_title)
        return int(self._transfers[association].receive(arrival, stream))

    def _close(self, event: evt.Event) -> None:
        if transfer := self._transfers.pop(event.assoc, None):
            transfer.close(whole=event.event is evt.EVT_RELEASED)
