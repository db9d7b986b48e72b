"""train, predict, evaluate and demo."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import medquorum
from medquorum.base.text import counted, duration
from medquorum.cli.output import Terminal, note, show

if TYPE_CHECKING:
    from medquorum.reports.evaluation import Evaluation

# Python's own start-up, which is all processor time, counts against --minutes too.
_STARTED = time.monotonic() - time.process_time()
_MOST_NOTES = 20

Data = Annotated[Path, Argument(help="A folder of pictures and masks.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="Keep the cases whose table row matches. Repeats."),
]
Split = Annotated[
    str | None,
    Option(metavar="TABLE|COLUMN", help="Your own split into train, validation and test."),
]
Fusion = Annotated[str | None, Option(metavar="NAME", help="quorum (default), majority or mean.")]
Encoder = Annotated[
    Path | None, Option(metavar="FILE", help="The pretrained encoder, where there is no network.")
]
Output = Annotated[Path, Option("--output", "-o", help="The folder to write to.")]
_MODEL = Option("--model", "-m", help="A model file or panel folder. Repeats.")


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The .mqm file to write.")],
    recipe: Annotated[str | None, Option(metavar="NAME", help="quick (default) or unet.")] = None,
    start_from: Annotated[Path | None, Option("--from", help="A model to continue from.")] = None,
    minutes: Annotated[
        float | None, Option(help="Time for the whole command (5 for quick).")
    ] = None,
    steps: Annotated[int | None, Option(help="Run this many steps, repeatably.")] = None,
    epochs: Annotated[int | None, Option(help="Run this many epochs, repeatably.")] = None,
    where: Where = None,
    split: Split = None,
    seed: Annotated[int, Option(help="Seeds the weights and the augmentation.")] = 0,
    encoder: Encoder = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or mps. Default: a GPU if present.")
    ] = None,
    modality: Annotated[str | None, Option(help="For the card, such as US.")] = None,
    credit: Annotated[list[str] | None, Option(help="A data credit for the card. Repeats.")] = None,
) -> None:
    """Train on a folder and write a signed model file. Run it again to resume."""
    from medquorum.cli.summaries import held_out_lines

    with Terminal() as progress:
        training = medquorum.train(
            data,
            output,
            recipe=recipe,
            start_from=start_from,
            minutes=minutes,
            steps=steps,
            epochs=epochs,
            where=where or (),
            split=split,
            seed=seed,
            encoder=encoder,
            device=device,
            modality=modality,
            credits=credit or (),
            progress=progress,
            started=_STARTED,
        )
    wrote = f"Wrote {output} in {duration(time.monotonic() - _STARTED)}."
    show(training, [*held_out_lines(training.card), wrote])
    raise typer.Exit(1 if training.problems else 0)


def predict(
    inputs: Annotated[list[Path], Argument(help="Pictures and folders of them.")],
    model: Annotated[list[Path], _MODEL],
    output: Output,
    fusion: Fusion = None,
    pixel_size: Annotated[float | None, Option(metavar="MM", help="To measure in mm.")] = None,
) -> None:
    """Write a mask, an overlay and measurements for each scan. Run it again to resume."""
    with Terminal() as progress:
        done = medquorum.predict(
            inputs, model, output, fusion=fusion, pixel_size=pixel_size, progress=progress
        )
    _note_failures([row["message"] for row in done.failed])
    tally = Counter(row["status"] for row in done.rows)
    statuses = ", ".join(f"{count} {status}" for status, count in tally.items())
    resumed = f" ({done.resumed} already done)" if done.resumed else ""
    show(done, [f"{counted(len(done.rows), 'scan')}{resumed}: {statuses}. See {done.table}"])
    raise typer.Exit(2 if len(done.failed) == len(done.rows) else 1 if done.failed else 0)


def evaluate(
    data: Data,
    output: Output,
    model: Annotated[list[Path] | None, _MODEL] = None,
    predictions: Annotated[Path | None, Option(help="Score this folder of masks instead.")] = None,
    fusion: Fusion = None,
    where: Where = None,
    split: Split = None,
) -> None:
    """Score a model or panel on the cases that it has not used, and write a report."""
    with Terminal() as progress:
        evaluation = medquorum.evaluate(
            data,
            model or None,
            output,
            predictions=predictions,
            fusion=fusion,
            where=where or (),
            split=split,
            progress=progress,
        )
    _present(evaluation, output)


def demo(
    data: Annotated[Path | None, Argument(help="Real pictures, instead of phantoms.")] = None,
    output: Output = Path("medquorum-demo"),
    minutes: Annotated[float, Option(help="Training time for each site.")] = 0.6,
    encoder: Encoder = None,
) -> None:
    """Train three sites, let them vote, and write the report."""
    with Terminal() as progress:
        evaluation = medquorum.demo(
            data, output, minutes=minutes, encoder=encoder, progress=progress
        )
    _present(evaluation, output / "report")


def _present(evaluation: "Evaluation", folder: Path) -> None:
    from medquorum.cli.summaries import evaluation_lines

    _note_failures([problem.message for problem in evaluation.problems])
    show(evaluation, [*evaluation_lines(evaluation), f"See {folder / 'report.html'}"])
    raise typer.Exit(1 if evaluation.problems else 0)


def _note_failures(messages: Sequence[str]) -> None:
    for message in messages[:_MOST_NOTES]:
        note(message)
    if len(messages) > _MOST_NOTES:
        note(f"{len(messages) - _MOST_NOTES} more are listed in the output.")
