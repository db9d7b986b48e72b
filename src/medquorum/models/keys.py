"""This site's signing key, and the signers that it trusts."""

import json
import re
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_bytes, write_json
from medquorum.base.home import home

THIS_SITE = "this site"
PUBLIC_KEY = re.compile(r"mq1-[0-9a-f]{64}")

_FORMAT = 1


def own_key() -> str:
    """This site's public key, made on first use."""
    return _public(_private_key())


def sign(message: bytes, purpose: str = "model") -> tuple[str, str]:
    """The public key and the signature."""
    key = _private_key()
    return _public(key), key.sign(_stamped(message, purpose)).hex()


def is_signed(message: bytes, signer: str, signature: str, purpose: str = "model") -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer.removeprefix("mq1-")))
        key.verify(bytes.fromhex(signature), _stamped(message, purpose))
    except (InvalidSignature, ValueError):
        return False
    return True


def trusted() -> dict[str, str]:
    """The name of each trusted signer by public key."""
    own = {own_key(): THIS_SITE} if _key_file().exists() else {}
    files = sorted((home() / "trusted").glob("mq1-*.json"))
    return {file.stem: _read(file, "name") for file in files} | own


def trust(key: str, name: str) -> None:
    if not PUBLIC_KEY.fullmatch(key):
        raise MedquorumError(
            f"{key[:80]!r} is not a public key. The signer prints theirs with: medquorum trust key"
        )
    if name == THIS_SITE or name in {n for other, n in trusted().items() if other != key}:
        raise MedquorumError(f"Another signer is already called {name!r}. Choose another name.")
    write_json(_signer_file(key), {"format": _FORMAT, "name": name})


def distrust(signer: str) -> str:
    """Stop trusting a signer, given by key or by name, and return the key."""
    key = next((key for key, name in trusted().items() if signer in (key, name)), None)
    if key is None or not _signer_file(key).exists():
        raise MedquorumError(
            f"{signer!r} is not a signer that you added. See: medquorum trust list"
        )
    _former_file(key).parent.mkdir(exist_ok=True)
    _signer_file(key).replace(_former_file(key))
    return key


def former_name(key: str) -> str | None:
    """What a signer was called here before they were removed."""
    return _read(file, "name") if (file := _former_file(key)).exists() else None


def _stamped(message: bytes, purpose: str) -> bytes:
    """Keeps a signature made for one kind of file from passing as one for another."""
    return f"medquorum {purpose}\0".encode() + message


def _former_file(key: str) -> Path:
    return home() / "trusted" / "removed" / f"{key}.json"


def _key_file() -> Path:
    return home() / "signing-key.json"


def _signer_file(key: str) -> Path:
    return home() / "trusted" / f"{key}.json"


def _private_key() -> Ed25519PrivateKey:
    file = _key_file()
    if not file.exists():
        from filelock import FileLock

        # Two first trainings at once must end up with one key.
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                secret = Ed25519PrivateKey.generate().private_bytes_raw().hex()
                document = json.dumps({"format": _FORMAT, "ed25519": secret})
                write_bytes(file, document.encode(), private=True)
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(_read(file, "ed25519")))


def _public(key: Ed25519PrivateKey) -> str:
    return f"mq1-{key.public_key().public_bytes_raw().hex()}"


def _read(file: Path, field: str) -> str:
    try:
        document = json.loads(file.read_bytes())
        if document["format"] > _FORMAT:
            raise MedquorumError(f"{file} is from a newer medquorum. Upgrade to use it.")
        return str(document[field])
    except (ValueError, KeyError, TypeError) as error:
        raise MedquorumError(f"{file} is damaged. Restore it from a backup.") from error
