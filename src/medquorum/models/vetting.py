"""A model's first run happens in a child process, under limits of time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import WriteError, write_bytes
from medquorum.base.home import home
from medquorum.models.archive import refusal

MAX_SECONDS = 30
MAX_MEMORY = 1_500_000_000
REFUSED = 3

# Change the number whenever the rules tighten, so that old verdicts are not used.
_VERDICTS = "vetted-1"


def vet(model_id: str, data: bytes, source: Path) -> None:
    """Return if the model file passes, now or earlier."""
    verdict = home() / "cache" / _VERDICTS / model_id
    if verdict.exists():
        reason = verdict.read_text("utf-8")
    else:
        reason = _trial(data, source)
        # A read-only home costs only a second trial.
        with suppress(WriteError):
            write_bytes(verdict, reason.encode())
    if reason:
        raise refusal(source, reason)


def _trial(data: bytes, source: Path) -> str:
    """Why the file may not run, or nothing. Running out of time raises, as it may not recur."""
    import psutil

    with tempfile.TemporaryFile() as model, tempfile.TemporaryFile() as answer:
        model.write(data)
        model.seek(0)
        # -P keeps the working folder, where downloads lie, off the child's import path.
        command = [sys.executable, "-P", "-m", "medquorum.models.trial"]
        # A GPU's memory could not be watched, and its driver's would count against the model.
        on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
        child = psutil.Popen(
            command, stdin=model, stdout=answer, stderr=subprocess.DEVNULL, env=on_cpu
        )
        deadline = time.monotonic() + MAX_SECONDS
        try:
            while child.poll() is None:
                if time.monotonic() > deadline:
                    raise refusal(source, f"its trial run took over {MAX_SECONDS} s")
                with suppress(psutil.Error):
                    # On Windows, a virtual environment's python is a launcher with a child.
                    family = [child, *child.children()] if sys.platform == "win32" else [child]
                    if sum(each.memory_info().rss for each in family) > MAX_MEMORY:
                        return f"its trial run took over {MAX_MEMORY / 1e9} GB of memory"
                time.sleep(0.005)
        finally:
            with suppress(psutil.Error):
                child.kill()
            child.wait()
        if child.returncode not in (0, REFUSED):
            raise MedquorumError(f"The trial run of {source} crashed, so it was not loaded.")
        answer.seek(0)
        return answer.read(500).decode("ascii", "replace").strip() if child.returncode else ""
