"""The .mqm container: an uncompressed zip of named parts, with a signed list of their hashes."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from medquorum.base.errors import RefusedModelError
from medquorum.models import keys

FORMAT = 1
SUFFIX = ".mqm"
CARD = "card.json"
MAX_BYTES = 512_000_000
MAX_TEXT_BYTES = 1_000_000
MAX_PARTS = 16

_MANIFEST, _SIGNATURE = "manifest.json", "signature.json"
_GRAPH = re.compile(r"[a-z0-9_-]{1,40}\.onnx")
# Bytes that zip spends on each entry besides its name, twice, and on the end of the file.
_ENTRY_BYTES, _END_BYTES = 76, 22


@dataclass(frozen=True)
class Archive:
    """Parts whose hashes and signature have been checked. Whether to trust `signer` has not."""

    id: str
    signer: str
    parts: Mapping[str, bytes]
    hashes: Mapping[str, str] = field(default_factory=dict)


def pack(parts: Mapping[str, bytes]) -> bytes:
    """Sign the parts with this site's key."""
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in parts.items()}
    manifest = json.dumps({"format": FORMAT, "files": hashes}, indent=1).encode()
    signer, signature = keys.sign(manifest)
    seal = json.dumps({"signer": signer, "signature": signature}).encode()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in {_MANIFEST: manifest, _SIGNATURE: seal, **parts}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return stream.getvalue()


def read_file(path: Path) -> bytes:
    if not path.is_file():
        raise RefusedModelError(f"There is no model file at {path}. Check the name.")
    if path.stat().st_size > MAX_BYTES:
        raise refusal(path, f"it is over {MAX_BYTES // 10**6} MB")
    return path.read_bytes()


def unpack(data: bytes, source: Path) -> Archive:
    try:
        return _unpack(data, source)
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, RuntimeError, EOFError) as error:
        raise refusal(source, "it is damaged, or not a medquorum model") from error


def refusal(source: Path, reason: str) -> RefusedModelError:
    return RefusedModelError(f"Refused {source}: {reason}. Ask its maker for a new copy.")


def _unpack(data: bytes, source: Path) -> Archive:
    # Checked first, because zipfile would read a directory of millions of entries.
    if data[-_END_BYTES:][:4] != b"PK\x05\x06":
        raise refusal(source, "it was changed or cut short, or is not a medquorum model")
    if int.from_bytes(data[-10:-6], "little") > 4096 or data[-42:-38] == b"PK\x06\x07":
        raise refusal(source, "it holds too many parts")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        _check_entries(entries, len(data), source)
        parts = {entry.filename: archive.read(entry) for entry in entries}
    if _MANIFEST not in parts or _SIGNATURE not in parts:
        raise refusal(source, "it is not signed")
    manifest, seal = parts.pop(_MANIFEST), json.loads(parts.pop(_SIGNATURE))
    listing = json.loads(manifest)
    if listing["format"] > FORMAT:
        raise RefusedModelError(
            f"Refused {source}: it has the newer format {int(listing['format'])}, and this "
            f"medquorum reads up to {FORMAT}. Upgrade medquorum."
        )
    signer = seal["signer"]
    if not keys.PUBLIC_KEY.fullmatch(signer) or not keys.is_signed(
        manifest, signer, seal["signature"]
    ):
        raise refusal(source, "its signature does not match, so it was changed after signing")
    hashes = {name: hashlib.sha256(part).hexdigest() for name, part in parts.items()}
    size = _END_BYTES + sum(_ENTRY_BYTES + 2 * len(e.filename) + e.file_size for e in entries)
    if hashes != listing["files"] or size != len(data) or len(parts) + 2 != len(entries):
        raise refusal(source, "it was changed after signing")
    if CARD not in parts or not all(name == CARD or _GRAPH.fullmatch(name) for name in parts):
        raise refusal(source, "it must hold one card and ONNX graphs, and nothing else")
    return Archive(hashlib.sha256(manifest).hexdigest(), signer, parts, hashes)


def _check_entries(entries: list[zipfile.ZipInfo], size: int, source: Path) -> None:
    if len(entries) > MAX_PARTS:
        raise refusal(source, "it holds too many parts")
    packed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
    if packed or sum(entry.file_size for entry in entries) > size:
        raise refusal(source, "it is compressed, so it could unpack to any size (a zip bomb)")
    if any(e.file_size > MAX_TEXT_BYTES and not _GRAPH.fullmatch(e.filename) for e in entries):
        raise refusal(source, f"a part that is not a graph is over {MAX_TEXT_BYTES // 10**6} MB")
