"""The closed set of steps that a card can chain to get from a scan to an opinion."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from medquorum.base.errors import MedquorumError
from medquorum.models.appearance import FEATURES, appearance, summarised
from medquorum.models.runtime import Graph
from medquorum.scans.scan import Array, Scan, resized

_SHIFT = 5
_FAMILIAR_TO_STRANGE = (0.8, 1.1)

_Features = Annotated[
    list[Annotated[float, Field(ge=-1e6, le=1e6)]], Field(min_length=FEATURES, max_length=FEATURES)
]


class Part(BaseModel):
    """A piece of a card. Anything that is not described here is refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@dataclass
class Opinion:
    """What one model makes of one scan. Each step fills in more of it.

    `views` is views × labels × rows × columns of probabilities, and `outline` the model's answer
    from them. Both cover the whole scan, at the network's resolution. `presence` is the log-odds
    that each label is there at all, and `say` how much that should count. `familiarity` is how
    much the scan looks like the model's training cases. The last two run from 0 to 1.
    """

    scan: Scan
    pixels: Array
    prepared: Array
    views: Array
    outline: Array
    presence: Array | None = None
    say: float = 0.0
    familiarity: float = 0.0

    @classmethod
    def blank(cls, scan: Scan) -> "Opinion":
        return cls(scan, np.empty(0), np.empty(0), np.empty(0), np.empty(0))


class Prepare(Part):
    """Stretch to a square, scale to 0..1, subtract `mean` and divide by `std`."""

    step: Literal["prepare"] = "prepare"
    size: int = Field(ge=16, le=1024)
    channels: Literal[1, 3]
    mean: float = 0.0
    std: float = Field(default=1.0, gt=0)

    def pixels(self, scan: Scan) -> Array:
        return resized(scan.as_8bit(self.channels), (self.size, self.size))

    def normalised(self, pixels: Array) -> Array:
        return (pixels.astype(np.float32) - 255 * self.mean) / (255 * self.std)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        opinion.pixels = self.pixels(opinion.scan)
        opinion.prepared = self.normalised(opinion.pixels).transpose(2, 0, 1)


class Recognise(Part):
    """Compare the scan's appearance with a summary of the training cases'."""

    step: Literal["recognise"] = "recognise"
    centre: _Features
    whitening: list[_Features] = Field(min_length=FEATURES, max_length=FEATURES)

    @classmethod
    def of(cls, pictures: Iterable[Array]) -> "Recognise":
        centre, whitening = summarised(np.array([appearance(each) for each in pictures]))
        return cls(centre=centre.round(3).tolist(), whitening=whitening.round(3).tolist())

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        distance = np.linalg.norm(self.whitening @ (appearance(opinion.pixels) - self.centre))
        opinion.familiarity = float(np.interp(distance, _FAMILIAR_TO_STRANGE, (1, 0)))


class Network(Part):
    """Run a graph on the picture and on a second view of it, to see if it agrees with itself."""

    step: Literal["network"] = "network"
    graph: str
    second_view: Literal["mirror", "shift"] = "mirror"
    average_views: bool = True

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        picture = opinion.prepared
        mirror = self.second_view == "mirror"
        second = picture[..., ::-1] if mirror else _shifted(picture, _SHIFT)
        outputs = graphs[self.graph](np.stack([picture, second]))
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise MedquorumError("the network's output is not a number")
        views = outputs["outline"].clip(0, 1)
        back = -round(_SHIFT * views.shape[-1] / picture.shape[-1])
        views[1] = views[1, ..., ::-1] if mirror else _shifted(views[1], back)
        used = slice(None if self.average_views else 1)
        opinion.views, opinion.outline = views, views[used].mean(axis=0)
        if "presence" in outputs:
            opinion.presence = outputs["presence"][used].mean(axis=0)


class Gate(Part):
    """Let the network's presence output decide whether there is anything to outline.

    Strange scans look normal to it too easily, so for them the threshold falls by `caution`.
    """

    step: Literal["gate"] = "gate"
    threshold: float = Field(default=0.0, ge=-20, le=20)
    caution: float = Field(default=0.0, ge=0, le=20)
    say: float = Field(ge=0, le=1)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        if opinion.presence is None:
            raise MedquorumError("a gate needs a network with a presence output")
        opinion.presence = opinion.presence - (
            self.threshold - self.caution * (1 - opinion.familiarity)
        )
        opinion.say = self.say


Step = Annotated[Prepare | Recognise | Network | Gate, Field(discriminator="step")]


def _shifted(planes: Array, right: int) -> Array:
    columns = np.arange(planes.shape[-1])
    return planes[..., np.clip(columns - right, 0, columns[-1])]
