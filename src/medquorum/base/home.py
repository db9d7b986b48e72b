"""Where keys, trusted signers, records and caches live."""

import os
from pathlib import Path

import platformdirs

from medquorum.base.errors import MedquorumError


def home() -> Path:
    folder = Path(os.environ.get("MEDQUORUM_HOME") or platformdirs.user_data_dir("medquorum"))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise MedquorumError(
            f"Cannot make {folder}: {error.strerror}. Set MEDQUORUM_HOME to a writable folder."
        ) from error
    return folder
