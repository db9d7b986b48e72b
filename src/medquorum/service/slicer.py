"""The volumes that 3D Slicer sends, and the labels that come back for them."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import safe_name
from medquorum.base.text import listed
from medquorum.datasets.label_map import label_key
from medquorum.pacs.arrival import id_of
from medquorum.scans.drawings.volumes import LabelVolume
from medquorum.scans.finding import Reading as ScanReading
from medquorum.scans.finding import read
from medquorum.scans.grid import Array
from medquorum.scans.names import VOLUMES
from medquorum.scans.source import FileSource
from medquorum.service import cases
from medquorum.service.answering import Answerer, Order
from medquorum.store.database import NotFoundError
from medquorum.store.results import Reading
from medquorum.store.site import Site
from medquorum.store.stacks import upright
from medquorum.workflows.inputs import Input

KEPT_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Desk:
    """A place for one person's volume, and the panel that they last asked about it."""

    folder: Path

    @classmethod
    def of(cls, site: Site, *whose: object) -> "Desk":
        return cls(site.database.place("slicer", id_of(*whose)))

    @property
    def volume(self) -> Path:
        if not (found := list(self.folder.glob("volume/*"))):
            raise NotFoundError("volume here. Upload it again")
        return found[0]

    def put(self, file: Path, name: str) -> None:
        """Under the name that Slicer shows, where the file's own is a temporary one."""
        ending = next((each for each in VOLUMES if file.name.lower().endswith(each)), None)
        if not ending:
            raise MedquorumError("Send the volume as NIfTI or NRRD.")
        for old in self.folder.parent.glob("*"):
            if time.time() - old.stat().st_mtime > KEPT_SECONDS:
                Desk(old).clear()
        shutil.rmtree(self.folder / "volume", ignore_errors=True)
        (self.folder / "volume").mkdir(parents=True)
        name = safe_name(name).removesuffix(ending).lstrip(".~") or "volume"
        file.replace(self.folder / "volume" / f"{name}{ending}")

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def remember(self, panel: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "panel").write_text(panel)

    @property
    def panel(self) -> str | None:
        return next((file.read_text() for file in self.folder.glob("panel")), None)


def for_volumes(site: Site) -> dict[str, tuple[list[str], bool]]:
    """The labels of each panel that could outline a volume, and whether it has a member yet."""
    found = {}
    for name in site.panels.names():
        try:
            panel = site.panels.loaded(name)
        except MedquorumError:
            continue
        if panel and panel.members[0].card.slices:
            found[name] = list(panel.labels), True
        elif not panel and (purpose := site.panels.purpose(name)) and purpose.task == "segment":
            found[name] = purpose.labels, False
    return found


def submit(site: Site, person: str, desk: Desk, file: Path, names: Mapping[int, str]) -> Reading:
    """Make a label one of a panel's accepted cases. `names` are its values' segments.

    The same volume is the same case, however often it is corrected.
    """
    scan = read(desk.volume)
    given = {str(value): name for value, name in names.items()}
    regions = (
        (given.get(name, name), region()) for name, region in LabelVolume((file,)).regions(scan)
    )
    drawn = [(name, region) for name, region in regions if region.any()]
    panel, labels = _panel_for(site, [name for name, _ in drawn], desk.panel, by_name=bool(names))
    mask = np.zeros(scan.grid.shape, np.uint8)
    for name, region in drawn:
        mask[region] = labels[label_key(name)]
    result = id_of(panel, scan.digest(), scan.grid.shape, scan.grid.upright)
    if not site.results.among([result]):
        answerer = Answerer(site, Order(panel, blank=True), desk.volume.parent, person, None)
        each = Input(FileSource.of(desk.volume), "", ScanReading())
        site.results.add(answerer.answer(each, result))
    planes: dict[int, Array] = dict(enumerate(upright(scan, mask)))
    return cases.accept(site, site.results.get(result), person, planes, None, None)


def _panel_for(
    site: Site, drawn: list[str], asked: str | None, *, by_name: bool
) -> tuple[str, dict[str, int]]:
    """The one that has all of these segments, and its labels' numbers."""
    served = {name: labels for name, (labels, _) in for_volumes(site).items()}
    fitting = {}
    for name, labels in served.items():
        numbers = {label_key(label): number for number, label in enumerate(labels, 1)}
        if not by_name:
            numbers = {str(number): number for number in numbers.values()} | numbers
        if all(label_key(each) in numbers for each in drawn):
            fitting[name] = numbers
    if asked in fitting or len(fitting) == 1:
        chosen = asked if asked in fitting else next(iter(fitting))
        return str(chosen), fitting[str(chosen)]
    if fitting:
        raise MedquorumError(
            f"This label could be for {listed(fitting)}. Run the right one, and submit again."
        )
    known = "; ".join(f"{name} has {listed(labels)}" for name, labels in served.items())
    raise MedquorumError(
        f"No panel has all of {listed(drawn)}. Rename or remove segments: {known}."
    )
