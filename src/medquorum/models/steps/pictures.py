"""The steps that take a picture whole."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.models.appearance import FEATURES, appearance, summarised
from medquorum.models.opinion import Opinion, Planes
from medquorum.models.part import Part
from medquorum.models.runtime import Graph
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Scan

LARGEST_SIZE = 2048

_SHIFT = 5
_FAMILIAR_TO_STRANGE = (0.8, 1.0)

_Features = Annotated[
    list[Annotated[float, Field(ge=-1e6, le=1e6)]], Field(min_length=FEATURES, max_length=FEATURES)
]


class Scaling(Part):
    """8-bit pixels are scaled to 0..1, less `mean`, and divided by `std`."""

    mean: float = 0.0
    std: float = Field(default=1.0, gt=0)

    def normalised(self, pixels: Array) -> Array:
        return (pixels.astype(np.float32) - 255 * self.mean) / (255 * self.std)


class Prepare(Scaling):
    """Stretch to a square, and normalise."""

    step: Literal["prepare"] = "prepare"
    size: int = Field(ge=16, le=LARGEST_SIZE)
    channels: Literal[1, 3]

    def pixels(self, scan: Scan) -> Array:
        return resized(scan.as_8bit(self.channels), (self.size, self.size))

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        opinion.planes = Planes(self.pixels(opinion.scan)[None])
        opinion.prepared = self.normalised(opinion.planes[0]).transpose(2, 0, 1)


class Recognise(Part):
    """Set `familiarity`, from 0 to 1: how much the scan looks like the training cases."""

    step: Literal["recognise"] = "recognise"
    centre: _Features
    whitening: list[_Features] = Field(min_length=FEATURES, max_length=FEATURES)
    without_marks: bool = False

    @classmethod
    def of(cls, pictures: Iterable[Array]) -> "Recognise":
        centre, whitening = summarised(np.array([appearance(each, True) for each in pictures]))
        return cls(
            centre=centre.round(3).tolist(),
            whitening=whitening.round(3).tolist(),
            without_marks=True,
        )

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        distance = np.linalg.norm(
            self.whitening @ (appearance(opinion.planes[0], self.without_marks) - self.centre)
        )
        opinion.familiarity = float(np.interp(distance, _FAMILIAR_TO_STRANGE, (1, 0)))


class TwoViews(Part):
    """A graph runs on a picture and on a second view of it, to see if it agrees with itself."""

    graph: str
    second_view: Literal["mirror", "shift"] = "mirror"

    def views(
        self, picture: Array, graphs: Mapping[str, Graph], count: int = 2
    ) -> tuple[Array, Array | None]:
        """Each view's outlines, turned back to the picture's, and its presence."""
        mirror = self.second_view == "mirror"
        second = picture[..., ::-1] if mirror else _shifted(picture, _SHIFT)
        outputs = graphs[self.graph](np.stack([picture, second][:count]))
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise MedquorumError("the network's output is not a number")
        views = outputs["outline"].clip(0, 1)
        if views.ndim != 4 or len(views) != count or not views.size or views.dtype != np.float32:
            raise MedquorumError("its output does not fit its labels")
        back = -round(_SHIFT * views.shape[-1] / picture.shape[-1])
        views[1:] = views[1:, ..., ::-1] if mirror else _shifted(views[1:], back)
        return views, outputs.get("presence")


class Network(TwoViews):
    """Run a graph on the whole picture."""

    step: Literal["network"] = "network"
    average_views: bool = True

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        views, presence = self.views(opinion.prepared, graphs, 1 if opinion.one_view else 2)
        opinion.votes = views.mean(axis=0)
        opinion.outline = opinion.votes if self.average_views else views[0]
        if presence is not None:
            opinion.presence = presence.mean(axis=0) if self.average_views else presence[0]


class Gate(Part):
    """Let the network's presence output decide whether there is anything to outline.

    Strange scans look normal to it too easily, so for them the threshold falls by `caution`.
    """

    step: Literal["gate"] = "gate"
    threshold: list[Annotated[float, Field(ge=-20, le=20)]]
    say: list[Annotated[float, Field(ge=0, le=1)]]
    caution: float = Field(default=0.0, ge=0, le=20)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        presence = _presence(opinion)
        if not presence.shape == (len(self.threshold),) == (len(self.say),):
            raise MedquorumError("its gate does not fit its labels")
        opinion.presence = presence - self.threshold + self.caution * (1 - opinion.familiarity)
        opinion.say = np.array(self.say)


class Witness(Part):
    """Set `support`, from -1 to 1: 0 for the faintest lesions trained on, and 1 for typical ones.

    A model that knows no normal scans cannot call one normal, but it can tell this much.
    """

    step: Literal["witness"] = "witness"
    faint: float
    typical: float

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        strength = (float(_presence(opinion).max()) - self.faint) / max(
            self.typical - self.faint, 1
        )
        opinion.support = min(max(strength, -1), 1)


def _presence(opinion: Opinion) -> Array:
    if opinion.presence is None:
        raise MedquorumError("its network has no presence output")
    return opinion.presence


def _shifted(planes: Array, right: int) -> Array:
    columns = np.arange(planes.shape[-1])
    return planes[..., np.clip(columns - right, 0, columns[-1])]
