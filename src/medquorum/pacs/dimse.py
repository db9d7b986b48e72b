"""An archive that speaks DICOM's own protocol."""

import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from medquorum.base.errors import MedquorumError
from medquorum.pacs.peer import CLASS_NOT_SUPPORTED, RefusedError, UnreachableError
from medquorum.pacs.settings import Destination, Settings
from medquorum.scans.dicom.results.answer import item

# They would log patients' tags, and take time over each packet.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False

_FIND = "1.2.840.10008.5.1.4.1.2.2.1"
_PLAIN = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_RESULTS = {
    uid.SegmentationStorage: _PLAIN,
    uid.RTStructureSetStorage: _PLAIN[1:],
    uid.EnhancedSRStorage: _PLAIN,
    uid.SecondaryCaptureImageStorage: _PLAIN,
}
_CONNECT_SECONDS, _STORE_SECONDS, _COUNT_SECONDS = 10, 120, 3


def without_delay(event: evt.Event) -> None:
    """Otherwise each small packet waits 40 ms for the last to be acknowledged."""
    if (link := event.assoc.dul.socket) and link.socket:
        link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def hang_up(association: Association) -> None:
    """At once, where an abort would wait for a peer that may have stalled."""
    with suppress(OSError):
        if (link := association.dul.socket) and link.socket:
            link.socket.shutdown(socket.SHUT_RDWR)


def hang_up_all() -> None:
    """Their threads would keep the process from ending."""
    for thread in threading.enumerate():
        if isinstance(thread, Association):
            hang_up(thread)


class DimseArchive:
    def __init__(self, settings: Settings, destination: Destination) -> None:
        self._title, self._to = settings.ae_title, destination
        self._name = f"{destination.ae_title} at {destination.host}:{destination.port}"
        secure = settings.tls if destination.tls else None
        self._tls = (secure.context(listening=False), destination.host or "") if secure else None

    def store(self, objects: Iterable[Dataset]) -> bool:
        contexts = [build_context(kind, list(syntaxes)) for kind, syntaxes in _RESULTS.items()]
        with self._associated(contexts, _STORE_SECONDS) as association:
            taken = {each.abstract_syntax for each in association.accepted_contexts}
            for dataset in objects:
                if dataset.SOPClassUID not in taken:
                    return False
                if (status := association.send_c_store(dataset).get("Status")) is None:
                    raise UnreachableError(f"{self._name} stopped answering.")
                if status == CLASS_NOT_SUPPORTED:
                    return False
                if code_to_category(status) not in ("Success", "Warning"):
                    raise RefusedError(
                        f"{self._name} did not take a {dataset.SOPClassUID.name} "
                        f"(status {status:04X}). See its log."
                    )
        return True

    def count(self, study: str, series: str) -> int | None:
        query = item(
            QueryRetrieveLevel="SERIES",
            StudyInstanceUID=study,
            SeriesInstanceUID=series,
            NumberOfSeriesRelatedInstances="",
        )
        with (
            suppress(MedquorumError, ValueError),
            self._associated([build_context(_FIND, list(_PLAIN))], _COUNT_SECONDS) as association,
        ):
            found = [each for _, each in association.send_c_find(query, _FIND) if each]
            count = found[0].get("NumberOfSeriesRelatedInstances") if len(found) == 1 else None
            return int(count) if count else None
        return None

    @contextmanager
    def _associated(
        self, contexts: Sequence[PresentationContext], seconds: float
    ) -> Iterator[Association]:
        entity, to = AE(self._title), self._to
        entity.connection_timeout = entity.acse_timeout = min(seconds, _CONNECT_SECONDS)
        entity.dimse_timeout = entity.network_timeout = seconds
        try:
            association = entity.associate(
                to.host or "",
                to.port or 0,
                list(contexts),
                to.ae_title or "",
                tls_args=self._tls,
                evt_handlers=[(evt.EVT_CONN_OPEN, without_delay)],
            )
        except OSError as error:
            raise UnreachableError(f"Cannot find {self._name}. Check its host name.") from error
        if association.is_rejected:
            raise UnreachableError(
                f"{self._name} rejects {self._title}. Add it as a modality there."
            )
        if association.rejected_contexts and not association.accepted_contexts:
            raise RefusedError(f"{self._name} takes none of our kinds of result. Allow them there.")
        if not association.is_established:
            raise UnreachableError(f"{self._name} does not answer{' by TLS' if self._tls else ''}.")
        try:
            yield association
        except RuntimeError as error:
            raise UnreachableError(f"{self._name} broke off.") from error
        finally:
            association.release()
