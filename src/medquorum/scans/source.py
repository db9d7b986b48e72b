"""A scan that has been found, and is read only when it is needed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.scans.names import SLIDES, is_volume_file
from medquorum.scans.pictures import read_picture
from medquorum.scans.scan import Scan
from medquorum.scans.volumes import on_grid, read_volume, shared_space


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(ABC):
    """`path` is a file or a series' folder, and `part` tells apart several scans there.

    `tags` are DICOM's facts as table cells; scans that share one of their `ties` belong together.
    """

    path: Path
    part: str = ""
    files: tuple[Path, ...]
    is_volume: bool
    tags: dict[str, str] = field(default_factory=dict)
    ties: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.path}#{self.part}" if self.part else str(self.path)

    @property
    def is_frame(self) -> bool:
        return self.part.startswith("frame")

    def name_in(self, root: Path) -> str:
        name = self.path.relative_to(root).as_posix()
        if name == ".":
            name = root.resolve().name
        return f"{name}#{self.part}" if self.part else name

    @abstractmethod
    def read(self) -> Scan: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(Source):
    """A picture or a volume file."""

    @classmethod
    def of(cls, path: Path) -> "FileSource":
        detached = path.suffix.lower() in (".mhd", ".nhdr")
        beside = [path.with_suffix(end) for end in (".raw", ".zraw", ".raw.gz") if detached]
        return cls(path=path, files=(path, *beside), is_volume=is_volume_file(path))

    def read(self) -> Scan:
        if self.path.suffix.lower() in SLIDES:
            raise MedquorumError(
                f"{self.path} is a whole slide, which only predict takes, with a classifier."
            )
        return read_volume(self.path) if self.is_volume else read_picture(self.path)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sequences(Source):
    """Co-registered scans as the channels of one, on the grid of the first."""

    members: dict[str, Source]

    def read(self) -> Scan:
        first, *rest = scans = [member.read() for member in self.members.values()]
        channels = [first.pixels]
        for scan in rest:
            if scan.is_volume and first.is_volume and shared_space(scan.grid, first.grid) > 0.5:
                moved = on_grid(scan.pixels[..., 0], scan.grid, first.grid, smooth=True)
                channels.append(moved[..., None])
            else:
                raise MedquorumError(
                    f"{scan.source} does not cover the same space as {first.source}. "
                    "Register them to each other."
                )
        modalities = {scan.modality for scan in scans}
        return replace(
            first,
            pixels=np.concatenate(channels, axis=-1),
            source=self.path,
            modality=first.modality if len(modalities) == 1 else None,
            units=first.units if len({scan.units for scan in scans}) == 1 else None,
            sequences=tuple(self.members),
            doubts=tuple(dict.fromkeys(doubt for scan in scans for doubt in scan.doubts)),
        )
