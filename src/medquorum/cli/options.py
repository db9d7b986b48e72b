"""The arguments and options that several commands share."""

import os
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_ABOUT = "Reading the scans"

Data = Annotated[Path, Argument(help="A folder or zip of scans and masks.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder to write to.")]
MODEL = Option(
    "--model", "-m", help="A model file, a panel folder, breast-ultrasound or lung-ct. Repeats."
)
ModelOutput = Annotated[Path, Option("--output", "-o", help="The .mqm file to write.")]
StartFrom = Annotated[Path | None, Option("--from", help="A model to continue from.")]
Minutes = Annotated[float | None, Option(help="Time for the whole command (most recipes: 5).")]
Steps = Annotated[int | None, Option(help="Run this many steps, repeatably.")]
Seed = Annotated[int, Option(help="Seeds the weights and the augmentation.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. Default: a GPU if present.")]
Credit = Annotated[list[str] | None, Option(help="A credit for the card. Repeats.")]
Sensitivity = Annotated[float | None, Option(help="Set the threshold for this, such as 0.95.")]
Fusion = Annotated[str | None, Option(metavar="NAME", help="quorum (default), majority or mean.")]
Encoder = Annotated[
    Path | None, Option(metavar="FILE", help="The pretrained encoder, where there is no network.")
]
Ray = Annotated[
    str | None,
    Option(
        metavar="[ADDRESS]",
        help="Run on the Ray cluster at HOST:PORT or auto, or on a Ray of its own.",
    ),
]


def with_ray_address(arguments: Sequence[str]) -> Iterator[str]:
    """Typer has no option whose value may be left out, so a bare --ray is given one."""
    for own, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        is_input = following != "auto" and os.path.exists(following)  # noqa: PTH110
        yield "--ray=local" if own == "--ray" and (following.startswith("-") or is_input) else own


def _about(metavar: str, text: str) -> object:
    return Option(metavar=metavar, help=text, rich_help_panel=_ABOUT)


Where = Annotated[
    list[str] | None,
    _about("COLUMN=VALUE", "Keep the cases whose table row or tags match. Repeats."),
]
Split = Annotated[
    str | None,
    _about("TABLE|COLUMN", "Your own split, or auto to ignore train/ and test/ folders."),
]
Labels = Annotated[list[str] | None, _about("NAME,...", "The structures to learn and score.")]
LabelMap = Annotated[
    list[str] | None, _about("OLD=NEW", "Rename or merge labels; OLD=ignore drops one. Repeats.")
]
LabelColumn = Annotated[str | None, _about("COLUMN", "The column that holds the class.")]
PatientFrom = Annotated[
    str | None, _about("REGEX|COLUMN", "Where in a scan's path, or its table, the patient is.")
]
Sequences = Annotated[
    list[str] | None, _about("NAME,...", "Which of each scan's sequences to use.")
]
Undrawn = Annotated[
    str | None, _about("unlabelled|empty", "What slices and frames with no outline are.")
]
Crop = Annotated[str | None, _about("top=60,...", "Margins to cut off pictures, in pixels or %.")]
Modality = Annotated[str | None, _about("NAME", "Such as US or CT, where the files do not say.")]
Task = Annotated[
    str | None, _about("segment|classify", "For a folder with both masks and classes.")
]
PixelSize = Annotated[float | None, _about("MM", "For pictures and slides that state none.")]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The class that sensitivity is about.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A recipe's setting. Repeats.")
]

_READING = {
    "task": Task,
    "pixel_size": PixelSize,
    "labels": Labels,
    "label_map": LabelMap,
    "label_column": LabelColumn,
    "patient_from": PatientFrom,
    "sequences": Sequences,
    "undrawn": Undrawn,
    "crop": Crop,
    "modality": Modality,
}


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a dataset, which it takes as `**reading`."""
    *own, _ = signature(command).parameters.values()
    shared = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    ]
    command.__signature__ = signature(command).replace(parameters=own + shared)  # type: ignore[attr-defined]
    return command
