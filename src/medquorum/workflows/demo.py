"""`demo`: three sites train, their models vote, and a report shows how they did."""

import tempfile
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike, write_csv
from medquorum.base.progress import SILENT, Progress
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.datasets.splits import training_split
from medquorum.reports.evaluation import Evaluation
from medquorum.workflows.evaluate import evaluate
from medquorum.workflows.train import train

# As in real studies, only one site has normal scans.
_SCANNERS = {
    "site-a": Scanner((200, 240), grain=1.0, gamma=1.0, normal_share=0.3),
    "site-b": Scanner((260, 200), grain=1.5, gamma=1.3, normal_share=0),
    "site-c": Scanner((220, 280), grain=0.8, gamma=0.8, normal_share=0),
}
_OUTSIDE = Scanner((240, 240), grain=1.2, gamma=1.1, normal_share=0.25)


def demo(
    data: PathLike | None = None,
    output: PathLike = "medquorum-demo",
    *,
    minutes: float = 0.6,
    encoder: PathLike | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Run a small study on phantoms, or on `data` shared out among three sites."""
    output = Path(output)
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            sites = _phantom_sites(output / "data")
            scored_on = write_site(output / "data" / "outside", 60, _OUTSIDE, len(sites))
        else:
            sites = _shared_out(Path(data), Path(scratch), progress)
            scored_on = Path(data)
        members = []
        for name, (folder, split) in sites.items():
            progress.say(f"Training {name}.")
            model = output / "panel" / f"{name}.mqm"
            train(folder, model, split=split, minutes=minutes, encoder=encoder, progress=progress)
            members.append(model)
    return evaluate(scored_on, members, output / "report", progress=progress)


def _phantom_sites(folder: Path) -> dict[str, tuple[Path, Path | None]]:
    return {
        name: (write_site(folder / name, 100, scanner, seed), None)
        for seed, (name, scanner) in enumerate(_SCANNERS.items())
    }


def _shared_out(
    data: Path, scratch: Path, progress: Progress
) -> dict[str, tuple[Path, Path | None]]:
    """Each site trains on a third of the patients, and all keep off the same test cases."""
    dataset = open_dataset(data, progress=progress)
    stop_on_worst(dataset, examine(dataset))
    split = training_split(dataset, None)
    groups = list(dict.fromkeys(case.group for case in sorted(split.train, key=lambda c: c.normal)))
    if len(groups) < 2 * len(_SCANNERS):
        raise MedquorumError(f"{data} has too few cases for three sites. Use train instead.")
    sites: dict[str, tuple[Path, Path | None]] = {}
    for number, name in enumerate(_SCANNERS):
        own = set(groups[number :: len(_SCANNERS)])
        sides = {case.name: "train" for case in split.train if case.group in own}
        sides |= {case.name: "validation" for case in split.validation}
        sides |= {case.name: "test" for case in split.test}
        table = scratch / f"{name}.csv"
        write_csv(table, ["image", "split"], ({"image": n, "split": s} for n, s in sides.items()))
        sites[name] = (data, table)
    return sites
