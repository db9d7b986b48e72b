"""An archive that speaks DICOMweb."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom.datadict import keyword_dict
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.tag import Tag

from medquorum.base.errors import MedquorumError
from medquorum.base.files import replacing
from medquorum.pacs.peer import CLASS_NOT_SUPPORTED, RefusedError, UnreachableError
from medquorum.scans.dicom.header import MAKER

TOKEN = "MEDQUORUM_PACS_TOKEN"

_PAGE = 500
_SECONDS, _COUNT_SECONDS = (10, 300), 3
_FIELDS = ["StudyInstanceUID", "Modality", "Manufacturer", "NumberOfSeriesRelatedInstances"]
_NO_SCANS = frozenset({"DOC", "KO", "PR", "REG", "RTDOSE", "RTPLAN", "RTSTRUCT", "SEG", "SM", "SR"})
_WITHIN = re.compile(r"(.*?)(?:/studies(?:/([\d.]+)(?:/series(?:/([\d.]+))?)?)?)?/*")

logging.getLogger("dicomweb_client").setLevel(logging.CRITICAL)


@dataclass(frozen=True, slots=True)
class Series:
    study: str
    uid: str
    count: int | None

    @property
    def name(self) -> str:
        return f"{_as_folder(self.study)}/{_as_folder(self.uid)}"


class _Session(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Orthanc finds nothing for a wildcard or a list that is escaped, and neither needs it."""
        prepared = super().prepare_request(request)
        prepared.url = str(prepared.url).replace("%2A", "*").replace("%2C", ",")
        return prepared


class WebArchive:
    """The address may go on to one study or series. A password in it is never shown."""

    def __init__(self, address: str) -> None:
        try:
            parts = urlsplit(address)
            within = _WITHIN.fullmatch(parts.path)
            if not within or parts.query:
                raise ValueError
            self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{within[1]}"
            self._session = _Session()
            self._client = self._connected(_SECONDS)
        except ValueError:
            raise MedquorumError(
                "The archive's address must be like https://pacs.example/dicom-web. "
                "Give what is to be found with --query."
            ) from None
        self._session.auth = requests.utils.get_auth_from_url(address) if parts.username else None
        if token := os.environ.get(TOKEN, "").strip():
            self._session.headers["Authorization"] = f"Bearer {token}"
        names = ("StudyInstanceUID", "SeriesInstanceUID")
        self._within = {n: own for n, own in zip(names, within.groups()[1:], strict=True) if own}

    def find(self, query: Mapping[str, str]) -> list[Series]:
        """The series that could hold scans. All are listed first, as storing would shift pages."""
        filters = {_keyword(name): own for name, own in query.items()} | self._within
        found: dict[tuple[str, str], dict[str, Any]] = {}
        offset = 0
        while True:
            with self._asking("search"):
                page = self._client.search_for_series(
                    search_filters=filters, fields=_FIELDS, limit=_PAGE, offset=offset
                )
            before, offset = len(found), offset + len(page)
            for each in page:
                found[_value(each, "StudyInstanceUID"), _value(each, "SeriesInstanceUID")] = each
            # An archive may give less than a page, or the same page for ever.
            if len(found) == before:
                return [
                    Series(*key, _count(each))
                    for key, each in found.items()
                    if _value(each, "Modality") not in _NO_SCANS
                    and _value(each, "Manufacturer") != MAKER
                ]

    def fetch(self, series: Series, folder: Path) -> int:
        """In whichever form the archive keeps it. It gives the count of files."""
        files = set()
        with self._asking("give a series"):
            as_stored = (("application/dicom", "*"),)
            for dataset in self._client.iter_series(series.study, series.uid, as_stored):
                files.add(file := folder / f"{_as_folder(dataset.get('SOPInstanceUID', ''))}.dcm")
                with replacing(file, private=True, durable=False) as partial:
                    dataset.save_as(partial)
        return len(files)

    def store(self, objects: Iterable[Dataset]) -> bool:
        sent = list(objects)
        with self._asking("store a result"):
            try:
                answer = self._client.store_instances(sent)
            except requests.HTTPError as error:
                if (response := _response(error)).status_code != requests.codes.conflict:
                    raise
                answer = Dataset.from_json(response.json())
                if not answer.get("FailedSOPSequence"):
                    raise
        reasons = {each.get("FailureReason") for each in answer.get("FailedSOPSequence", [])}
        if reasons - {CLASS_NOT_SUPPORTED}:
            kind = sent[0].SOPClassUID.name
            raise RefusedError(f"{self.address} did not take a {kind}. See its log.")
        return not reasons

    def count(self, study: str, series: str) -> int | None:
        with suppress(MedquorumError), self._asking("search"):
            filters = {"SeriesInstanceUID": series}
            found = self._connected(_COUNT_SECONDS).search_for_series(
                study, search_filters=filters, fields=_FIELDS
            )
            return _count(found[0]) if len(found) == 1 else None
        return None

    def _connected(self, seconds: Any) -> DICOMwebClient:
        client = DICOMwebClient(self.address, self._session, permissive_uid=True, timeout=seconds)
        # Whoever asked tries again, and knows how long it can wait.
        client.set_http_retry_params(retry=False)
        return client

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        try:
            yield
        except requests.HTTPError as error:
            if (status := _response(error).status_code) in (401, 403):
                raise UnreachableError(
                    f"{self.address} does not let us in ({status}). Put a user and password "
                    f"for it in ~/.netrc, or a token in {TOKEN}."
                ) from error
            kind = UnreachableError if status in (502, 503, 504) else RefusedError
            raise kind(
                f"{self.address} would not {what} ({status}). Check the address, and its log."
            ) from error
        except requests.exceptions.SSLError as error:
            raise UnreachableError(
                f"The certificate of {self.address} is not trusted. "
                "Name its authority's PEM file in REQUESTS_CA_BUNDLE."
            ) from error
        except (ValueError, KeyError, EOFError, InvalidDicomError) as error:
            raise RefusedError(
                f"{self.address} would not {what}: its answer is not DICOMweb. Check the address."
            ) from error
        except requests.RequestException as error:
            raise UnreachableError(
                f"Cannot reach {self.address}. Check the address, and that the archive is running."
            ) from error


def _response(error: requests.HTTPError) -> requests.Response:
    return cast(requests.Response, error.response)


def _keyword(name: str) -> str:
    """An archive ignores a tag that it does not know, and would give everything."""
    plain = re.sub(r"[\W_]", "", name).lower()
    for keyword in keyword_dict:
        if plain and keyword.lower() == plain:
            return keyword
    raise MedquorumError(f"DICOM has no tag {name!r}. Give one such as PatientID or StudyDate.")


def _value(found: Mapping[str, Any], keyword: str) -> str:
    return str(next(iter(found.get(Tag(keyword).json_key, {}).get("Value") or []), "")).strip()


def _count(found: Mapping[str, Any]) -> int | None:
    count = _value(found, "NumberOfSeriesRelatedInstances")
    return int(count) if count.isdecimal() else None


def _as_folder(uid: str) -> str:
    valid = re.fullmatch(r"[0-9][0-9.]{0,62}[0-9]", uid)
    return str(uid) if valid else hashlib.sha256(ascii(uid).encode()).hexdigest()[:24]
