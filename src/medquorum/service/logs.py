"""The log of faults and the audit log. Neither holds a file's name, a tag or a search."""

import json
import logging
import traceback
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from medquorum.store.database import now

LOG = logging.getLogger("medquorum")

_TAIL_BYTES = 60_000


class _Discreet(logging.Formatter):
    def formatException(self, info: Any) -> str:
        """Where it happened, but not its message, which could quote a patient's file."""
        return "".join([*traceback.format_tb(info[2]), info[0].__name__])


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Discreet("%(asctime)s %(levelname)s %(message)s"))
    # Libraries quote what they read in their warnings.
    handler.addFilter(lambda record: record.name.startswith(("medquorum", "uvicorn.error", "huey")))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)


class AuditLog:
    """One JSON line for each change, and each look at a scan."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "audit.log"
        self._handler = RotatingFileHandler(self._file, maxBytes=100_000_000, backupCount=20)

    def note(self, who: str, action: str, about: dict[str, str], status: int) -> None:
        entry = {"time": now(), "who": who, "action": action, "about": about, "status": status}
        self._handler.handle(logging.makeLogRecord({"msg": json.dumps(entry)}))

    def latest(self) -> list[dict[str, Any]]:
        with self._file.open("rb") as stream:
            start = stream.seek(max(0, self._file.stat().st_size - _TAIL_BYTES))
            lines = stream.read().split(b"\n")[bool(start) : -1]
        return [json.loads(line) for line in reversed(lines) if line.endswith(b"}")]
