"""A model that may run: unchanged, from a trusted signer, and vetted."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from medquorum import starters
from medquorum.base.errors import DistrustedError, MedquorumError, RefusedModelError
from medquorum.base.files import PathLike
from medquorum.models import archive, keys
from medquorum.models.archive import Archive
from medquorum.models.card import Card
from medquorum.models.opinion import Opinion
from medquorum.models.runtime import Graph
from medquorum.models.suitability import check_suits
from medquorum.models.vetting import vet
from medquorum.scans.scan import Scan

TASKS = ("segment", "classify")
GRAPH = "network.onnx"


@dataclass(frozen=True)
class ModelInfo:
    """A model file's card and origin. `trusted_as` is the signer's name here, if it is trusted."""

    path: Path
    id: str
    signer: str
    trusted_as: str | None
    card: Card
    substance: str


@dataclass(frozen=True)
class Weighted:
    """A checked model as weights to go on from. `graph` is the main one of its `graphs`."""

    path: Path
    id: str
    card: Card
    substance: str
    graph: bytes
    graphs: int

    @property
    def origin(self) -> str:
        """The first model in the line that these weights came down."""
        line = [] if self.card.teachers else self.card.ancestors
        return self.card.origin or next(iter(line), self.id)


class Model:
    def __init__(self, contents: Archive, path: Path, threads: int) -> None:
        self.path = path
        self.name = path.stem
        self.id = contents.id
        self.card = read_card(contents, path)
        self.substance = _substance(contents, self.card)
        self._file = path.absolute()
        self._graphs = {
            name: Graph(part, threads, gpu=True)
            for name, part in contents.parts.items()
            if name != archive.CARD
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to Ray's workers as its signed file."""
        return _received, (archive.read_file(self._file), self.path, self.id)

    @property
    def lineage(self) -> set[str]:
        """The ids of this model and of those it was trained from."""
        return {self.id, *self.card.ancestors}

    def opinion(self, scan: Scan, *, one_view: bool = False) -> Opinion:
        check_suits(self.card, scan, self.name)
        labels = len(self.card.labels)
        opinion = Opinion(scan, labels, one_view)
        try:
            for step in self.card.steps:
                step.apply(opinion, self._graphs)
            outline, presence = opinion.outline, opinion.presence
            fits = outline.ndim == len(scan.grid.shape) + 1 and len(outline) == labels
            fits &= opinion.probabilities.size == labels * (self.card.task == "classify")
            if not fits or (presence is not None and presence.shape != (labels,)):
                raise MedquorumError("its output does not fit its labels")
        except MedquorumError as error:
            raise MedquorumError(f"Model {self.name} failed: {error}.") from error
        return opinion


def _received(data: bytes, path: Path, admitted: str) -> Model:
    """The sender has vetted the file and trusts its signer, so it only has to be that file."""
    contents = archive.unpack(data, path)
    if contents.id != admitted:
        raise RefusedModelError(f"Refused {path}: it was replaced while in use. Run this again.")
    return Model(contents, path, threads=1)


def read_card(contents: Archive, path: Path) -> Card:
    try:
        return Card.model_validate_json(contents.parts[archive.CARD])
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))[:80]
        raise RefusedModelError(
            f"Refused {path}: its card is not valid at {where!r}. Upgrade medquorum, or ask its "
            "maker for a new copy."
        ) from error


def describe(model: PathLike) -> ModelInfo:
    """Read a card without running anything, whoever signed it."""
    path = starters.located(model)
    contents = archive.unpack(archive.read_file(path), path)
    name = "a starter" if contents.id in starters.pinned() else keys.trusted().get(contents.signer)
    card = read_card(contents, path)
    return ModelInfo(path, contents.id, contents.signer, name, card, _substance(contents, card))


def _substance(contents: Archive, card: Card) -> str:
    """The same for two files that give the same answers, whoever signed them."""
    graphs = sorted(own for name, own in contents.hashes.items() if name != archive.CARD)
    return hashlib.sha256(repr((graphs, card.steps, card.labels)).encode()).hexdigest()


def admit(data: bytes, path: Path) -> Archive:
    """The contents of a model file, once it has passed every check."""
    contents = archive.unpack(data, path)
    if contents.id in starters.pinned():
        return contents
    if contents.signer not in keys.trusted():
        if name := keys.former_name(contents.signer):
            raise DistrustedError(path, name)
        raise RefusedModelError(
            f"Refused {path}: its signer is unknown. If its maker confirms this key, run: "
            f"medquorum trust add {contents.signer} --name NAME"
        )
    task = read_card(contents, path).task
    if task not in TASKS:
        raise RefusedModelError(
            f"Refused {path}: its task is {task!r}, which this version lacks. Upgrade."
        )
    vet(contents.id, data, path)
    return contents


def open_weights(path: Path) -> Weighted:
    contents = admit(archive.read_file(path), path)
    card, graph = read_card(contents, path), contents.parts.get(GRAPH, b"")
    substance = _substance(contents, card)
    return Weighted(path, contents.id, card, substance, graph, len(contents.parts) - 1)


def load_model(path: Path, threads: int) -> Model:
    return Model(admit(archive.read_file(path), path), path, threads)
