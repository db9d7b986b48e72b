"""A virtual environment for each peer, with its own packages and the torch that we run on."""

import re
import subprocess
import sys
import venv
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.study import RUNS

# Borrowed, since one build is fairer, and it can weigh 5 GB.
_BORROWED = re.compile(r"(torch|torchvision|triton|nvidia-(?!ml).*|cuda-.*)")


def environment(name: str, *requirements: str) -> Path:
    """The Python of a peer's environment, which is made on first use."""
    folder = RUNS / "environments" / name
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if not python.exists():
        venv.create(folder, symlinks=True)
    (packages_of(python) / "torch.pth").write_text(str(_torch_alone()))
    wanted = "\n".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        pip = [sys.executable, "-m", "pip", "--python", python]
        subprocess.run(
            [*pip, "install", "--quiet", "--no-warn-conflicts", *requirements], check=True
        )
        stamp.write_text(wanted)
    return python


def packages_of(python: Path) -> Path:
    return next(python.parents[1].glob("lib/*/site-packages"))


def version_in(python: Path, package: str) -> str:
    return next(iter(distributions(name=package, path=[str(packages_of(python))]))).version


def _torch_alone() -> Path:
    """Links to torch and its libraries, and to nothing else of ours."""
    folder = RUNS / "environments" / "torch"
    folder.mkdir(exist_ok=True)
    for link in folder.iterdir():
        if not link.exists():
            link.unlink()
    for package in distributions():
        if _BORROWED.fullmatch(package.name):
            for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
                if not (folder / top).exists():
                    (folder / top).symlink_to(package.locate_file(top))
    return folder
