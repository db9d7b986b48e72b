"""Files that medquorum wrote, which must never pass for a user's masks or tables."""

from collections.abc import Iterable, Iterator
from pathlib import Path

JOURNAL = ".medquorum.sqlite"
VIEWS = (".overlay.png", ".agreement.png")
GEOJSON, MESH = ".geojson", ".mesh.ply"
CUTOUTS = (".cutout.png", ".cutout.nii.gz")
MASK, VOLUME_MASK = ".mask.png", ".mask.nii.gz"
REPORT = ("report.html", "report.json", "report.csv", "report-cases.csv", "report-slices.csv")
SUMMARY = "summary.json"
COMPARISON = ("comparison.html", "comparison.json", "comparison.csv")


def files_at(path: Path) -> list[Path]:
    """An output is one file, or a folder of numbered overlays."""
    return sorted(path.glob("[0-9][0-9][0-9].dcm")) if path.is_dir() else [path]


def without_own(files: Iterable[Path]) -> Iterator[Path]:
    """A predicted mask is known by the views beside it, so a corrected copy elsewhere counts.

    The files are gone through twice.
    """
    present = {file for file in files if file.name.endswith((*VIEWS, REPORT[1], COMPARISON[0]))}

    def is_own(file: Path) -> bool:
        name = file.name
        if name.endswith((MASK, VOLUME_MASK)):
            views = (file.with_name(name.rpartition(".mask.")[0] + view) for view in VIEWS)
            return not present.isdisjoint(views)
        if name.startswith("results") and file.suffix == ".csv":
            return file.with_name(JOURNAL).exists()
        if name in (*REPORT[1:], SUMMARY):
            return file.with_name(REPORT[1]) in present
        if name in COMPARISON[1:]:
            return file.with_name(COMPARISON[0]) in present
        return name.endswith((*VIEWS, *CUTOUTS))

    return (file for file in files if not is_own(file))
