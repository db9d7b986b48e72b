"""The node's TOML file."""

import ipaddress
import socket
import ssl
import tomllib
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.text import listed
from medquorum.scans.crop import Crop
from medquorum.scans.names import DICOM_RESULTS, USUAL_RESULTS

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_FAULTS = {
    "extra_forbidden": "there is no such setting here; the general ones go above the first table",
    "missing": "it must be given",
    "list_type": "it must be a list; each rule starts with [[rules]]",
}


def _title(given: str) -> str:
    if not (0 < len(given) <= 16 and given.isascii() and given.isprintable()) or "\\" in given:
        raise ValueError("an AE title has 1 to 16 plain letters, digits or signs")
    return given


def _phrases(given: Any) -> Any:
    """One, or a list."""
    phrases = [given] if isinstance(given, str) else given
    return (
        [str(each).strip().casefold() for each in phrases] if isinstance(phrases, list) else given
    )


def _words(given: Any) -> Any:
    """Commas part them too, as none holds one."""
    return _phrases(given.split(",") if isinstance(given, str) else given)


def _kinds(given: list[str]) -> list[str]:
    if unknown := set(given) - set(DICOM_RESULTS):
        raise ValueError(
            f"there is no format {min(unknown)!r}; choose from {listed(DICOM_RESULTS)}"
        )
    return given


def _networks(given: Any) -> list[Network]:
    if not isinstance(given, str | list):
        raise ValueError("put its address in quotes, and its AE title too if that has a dot")
    found: list[Network] = []
    for each in _words(given):
        try:
            found.append(ipaddress.ip_network(each, strict=False))
        except ValueError:
            found += map(ipaddress.ip_network, _addresses(each))
    return found


def _addresses(host: str) -> set[str]:
    with suppress(ValueError):
        return {str(ipaddress.ip_address(host))}
    # The resolver would take 10.2.0 for an address, and * for this computer.
    with suppress(OSError, UnicodeError):
        if any(map(str.isalpha, host)):
            return {str(each[4][0]) for each in socket.getaddrinfo(host, None)}
    raise ValueError(f"{host!r} is no address, network or known host name")


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


Title = Annotated[str, AfterValidator(_title)]
Words = Annotated[list[str], BeforeValidator(_words)]
File = Annotated[Path, AfterValidator(_beside_file)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, allow_inf_nan=False)


class Rule(_Table):
    """A series must match one entry of each list that is given. An empty entry is a blank tag."""

    panel: str
    modality: Words = []
    body_part: Words = []
    description: Annotated[list[str], BeforeValidator(_phrases)] = []
    formats: Annotated[Words, AfterValidator(_kinds)] = list(USUAL_RESULTS)
    crop: str | None = None
    force: bool = False

    def takes(self, modality: str, body_part: str, description: str) -> bool:
        within = [each and f"*{each.replace('[', '[[]')}*" for each in self.description]
        asked = ((self.modality, modality), (self.body_part, body_part), (within, description))
        return all(
            not patterns or any(fnmatchcase(own.casefold(), each) for each in patterns)
            for patterns, own in asked
        )


class Destination(_Table):
    url: Annotated[str, Field(pattern="^https?://")] | None = None
    ae_title: Title | None = None
    host: str | None = None
    port: int | None = Field(default=None, gt=0, le=65535)
    tls: bool = True

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        direct = [self.ae_title, self.host, self.port]
        if any(direct) if self.url else not all(direct):
            raise ValueError("give either ae_title, host and port, or a DICOMweb url")
        if self.host and self.host.count(":") == 1:
            raise ValueError("give the host by itself, and its port as port")
        return self


class Tls(_Table):
    """`authority` signs the certificates of callers and of the destination."""

    certificate: File
    key: File
    authority: File

    def context(self, *, listening: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if listening else ssl.Purpose.SERVER_AUTH
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise MedquorumError(
                f"Cannot use {self.certificate}, {self.key} and {self.authority}. "
                "Give PEM files, and a key with no password."
            ) from error
        context.verify_mode = ssl.CERT_REQUIRED
        return context


class Settings(_Table):
    ae_title: Title = "MEDQUORUM"
    host: str = "127.0.0.1"
    port: int = Field(default=11112, ge=0, le=65535)
    callers: dict[Title, Annotated[list[Network], BeforeValidator(_networks)]] = {}
    destination: Destination | None = None
    rules: list[Rule] = Field(min_length=1)
    tls: Tls | None = None
    unencrypted: bool = False
    quiet_seconds: float = Field(default=30, gt=0, le=3600)
    keep_files_hours: float = Field(default=24, ge=0, le=10**6)
    keep_results_days: float | None = Field(default=None, gt=0, le=10**5)
    keep_free_gb: float = Field(default=2, ge=0)

    @model_validator(mode="after")
    def _is_private(self) -> Self:
        local = all(ipaddress.ip_address(each).is_loopback for each in _addresses(self.host))
        if self.callers and not (local or self.tls or self.unencrypted):
            raise ValueError(
                f"on {self.host}, scans would cross the network in the clear; add a [tls] "
                "table, or unencrypted = true if that is how your imaging network runs"
            )
        return self

    def admits(self, address: str, title: str | None = None) -> bool:
        """Without a title, whether any caller is at that address."""
        own = ipaddress.ip_address(address.removeprefix("::ffff:"))
        return any(
            own in network
            for name, networks in self.callers.items()
            if title in (None, name)
            for network in networks
        )


def read_settings(file: Path) -> Settings:
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
        settings = Settings.model_validate(document, context={"folder": file.parent})
        for rule in settings.rules:
            Crop.of(rule.crop)
    except ValidationError as error:
        # A misspelt setting is also a missing one, and the spelling says more.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        place = " ".join(str(each + 1 if isinstance(each, int) else each) for each in first["loc"])
        why = _FAULTS.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise MedquorumError(": ".join(filter(None, [str(file), place, f"{why}."]))) from error
    except (ValueError, RecursionError) as error:
        raise MedquorumError(
            f"{file} is not TOML in UTF-8: {explain(error)}. Text and addresses need quotes."
        ) from error
    except MedquorumError as error:
        raise MedquorumError(f"{file}: {error}") from error
    return settings
