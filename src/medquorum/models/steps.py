"""The closed set of steps that a card can chain to get from a scan to an opinion."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from medquorum.base.errors import MedquorumError
from medquorum.models.appearance import FEATURES, appearance, summarised
from medquorum.models.runtime import Graph
from medquorum.scans.scan import Array, Scan, resized

_SHIFT = 5
_FAMILIAR_TO_STRANGE = (0.8, 1.0)

_Features = Annotated[
    list[Annotated[float, Field(ge=-1e6, le=1e6)]], Field(min_length=FEATURES, max_length=FEATURES)
]


class Part(BaseModel):
    """A piece of a card. Anything that is not described here is refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _nothing() -> Array:
    return np.empty(0)


@dataclass
class Opinion:
    """What one model makes of one scan. Each step fills in more of it.

    `views` is views × labels × rows × columns of probabilities, and `outline` the model's answer
    from them. Both cover the whole scan, at the network's resolution. `presence` is the log-odds
    that each label is there at all, and `say` how much each should count, from 0 to 1.
    """

    scan: Scan
    pixels: Array = field(default_factory=_nothing)
    prepared: Array = field(default_factory=_nothing)
    views: Array = field(default_factory=_nothing)
    outline: Array = field(default_factory=_nothing)
    presence: Array | None = None
    say: Array | None = None
    familiarity: float = 0.0
    support: float | None = None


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
    """Set `familiarity`, from 0 to 1: how much the scan looks like the training cases."""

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


Step = Annotated[Prepare | Recognise | Network | Gate | Witness, Field(discriminator="step")]


def _presence(opinion: Opinion) -> Array:
    if opinion.presence is None:
        raise MedquorumError("its network has no presence output")
    return opinion.presence


def _shifted(planes: Array, right: int) -> Array:
    columns = np.arange(planes.shape[-1])
    return planes[..., np.clip(columns - right, 0, columns[-1])]
