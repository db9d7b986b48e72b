"""inspect, train, predict, evaluate, compare and demo."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import medquorum
from medquorum.base.text import counted, duration
from medquorum.cli import options
from medquorum.cli.output import STARTED, Terminal, note_failures, show, table

if TYPE_CHECKING:
    from medquorum.reports.evaluation import Evaluation
    from medquorum.reports.inspection import Inspection


@options.with_reading
def inspect(
    data: options.Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder or .html file for a contact sheet.")
    ] = None,
    where: options.Where = None,
    split: options.Split = None,
    **reading: Any,
) -> None:
    """Say what is in a folder, and what is wrong with it. Nothing is changed."""
    with Terminal() as progress:
        found = medquorum.inspect(
            data, output, where=where or (), split=split, progress=progress, **reading
        )
    show(found, _inspection_lines(found))
    failed = any(problem.effect != "note" for problem in found.problems)
    raise typer.Exit(2 if not found.cases else 1 if failed else 0)


@options.with_reading
def train(
    data: options.Data,
    output: options.ModelOutput,
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="To outline: quick, thorough, unet, attention-unet, parsenet, fcn. "
            "For lungs: lungs, maskrcnn-parzen, threshold. "
            "To classify: quick, search, mvit-bilstm, vgg16, resnet50, cnn, lstm. "
            "Default: lungs for lungs in CT, and else quick.",
        ),
    ] = None,
    start_from: options.StartFrom = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    epochs: Annotated[int | None, Option(help="Run this many epochs, repeatably.")] = None,
    where: options.Where = None,
    split: options.Split = None,
    settings: options.Settings = None,
    positive: options.Positive = None,
    sensitivity: options.Sensitivity = None,
    epsilon: Annotated[
        float | None, Option(help="Train with differential privacy, such as 8.")
    ] = None,
    delta: Annotated[float | None, Option(help="With --epsilon. Default: 0.00001.")] = None,
    seed: options.Seed = 0,
    encoder: options.Encoder = None,
    device: options.Device = None,
    credit: options.Credit = None,
    **reading: Any,
) -> None:
    """Train on a folder and write a signed model file. Run it again to resume."""
    from medquorum.cli.summaries import held_out_lines, privacy_lines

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
            settings=settings or (),
            positive=positive,
            sensitivity=sensitivity,
            epsilon=epsilon,
            delta=delta,
            seed=seed,
            encoder=encoder,
            device=device,
            credits=credit or (),
            progress=progress,
            started=STARTED,
            **reading,
        )
    wrote = f"Wrote {output} in {duration(time.monotonic() - STARTED)}."
    columns = ["extractor", "classifier", "f1", "accuracy", "settings", "note"]
    ranked = [[row.get(each, "") for each in columns] for row in training.ranking if "f1" in row]
    ranking = [*table([[each.capitalize() for each in columns], *ranked]), ""] if ranked else []
    show(
        training,
        [*ranking, *held_out_lines(training.held_out), *privacy_lines(training.card), wrote],
    )
    raise typer.Exit(1 if training.problems else 0)


def predict(
    inputs: Annotated[
        list[str], Argument(help="Scans, folders or zips of them, or a DICOMweb address.")
    ],
    model: Annotated[list[Path], options.MODEL],
    output: options.Output,
    fusion: options.Fusion = None,
    formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            metavar="NAME",
            help="Also write a mesh or cutout, or DICOM: seg, rtstruct, sr or overlay. Repeats.",
        ),
    ] = None,
    pixel_size: Annotated[float | None, Option(metavar="MM", help="To measure in mm.")] = None,
    force: Annotated[
        bool, Option("--force", help="Also take pictures unlike the training images.")
    ] = False,
    tile_mm: Annotated[
        float | None, Option(metavar="MM", help="For slides: the width of the training pictures.")
    ] = None,
    query: Annotated[
        list[str] | None,
        Option(metavar="TAG=VALUE", help="Take the archive's series that match. Repeats."),
    ] = None,
    store: Annotated[
        bool, Option("--store", help="Send the DICOM results to the archive.")
    ] = False,
    label_map: options.LabelMap = None,
    crop: options.Crop = None,
    modality: options.Modality = None,
    ray: options.Ray = None,
) -> None:
    """Outline or classify each scan, and write a table. Run it again to resume."""
    with Terminal() as progress:
        done = medquorum.predict(
            inputs,
            model,
            output,
            fusion=fusion,
            formats=formats or (),
            pixel_size=pixel_size,
            crop=crop,
            modality=modality,
            label_map=label_map,
            force=force,
            tile_mm=tile_mm,
            query=query or (),
            store=store,
            ray=ray,
            progress=progress,
        )
    note_failures([row["message"] for row in done.failed])
    tally = Counter(row["status"] for row in done.each_row)
    statuses = ", ".join(f"{count} {status}" for status, count in tally.items())
    resumed = f" ({done.resumed} already done)" if done.resumed else ""
    show(done, [f"{counted(tally.total(), 'scan')}{resumed}: {statuses}. See {done.table}"])
    raise typer.Exit(2 if tally["failed"] == tally.total() else 1 if tally["failed"] else 0)


@options.with_reading
def evaluate(
    data: options.Data,
    output: options.Output,
    model: Annotated[list[Path] | None, options.MODEL] = None,
    predictions: Annotated[
        Path | None, Option(help="Score this folder of masks, or table of classes, instead.")
    ] = None,
    against: Annotated[
        Path | None, Option(help="Compare case by case with a model, or with masks or classes.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also score its subgroups. Repeats.")
    ] = None,
    share: Annotated[
        bool, Option("--share", help="Also write summary.json, signed and fit to send out.")
    ] = False,
    fusion: options.Fusion = None,
    positive: options.Positive = None,
    where: options.Where = None,
    split: options.Split = None,
    ray: options.Ray = None,
    **reading: Any,
) -> None:
    """Score a model or panel on the cases that it has not used, and write a report."""
    with Terminal() as progress:
        evaluation = medquorum.evaluate(
            data,
            model or None,
            output,
            predictions=predictions,
            against=against,
            by=by or (),
            share=share,
            positive=positive,
            fusion=fusion,
            where=where or (),
            split=split,
            ray=ray,
            progress=progress,
            **reading,
        )
    _present(evaluation, output, share)


@options.with_reading
def compare(
    data: options.Data,
    recipe: Annotated[list[str], Option(metavar="NAME", help="A recipe to compare. Repeats.")],
    output: options.Output,
    folds: Annotated[int, Option(help="How many folds.")] = 5,
    share: Annotated[
        int | None, Option(metavar="PERCENT", help="Train on random draws of this share instead.")
    ] = None,
    sweep: Annotated[
        str | None, Option(metavar="NAME=A,B", help="A setting's values, or share=35,75.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Time for each run.")] = None,
    steps: Annotated[int | None, Option(help="Steps for each run.")] = None,
    epochs: Annotated[int | None, Option(help="Epochs for each run.")] = None,
    positive: options.Positive = None,
    seed: Annotated[int, Option(help="Seeds the folds and the training.")] = 0,
    where: options.Where = None,
    ray: options.Ray = None,
    **reading: Any,
) -> None:
    """Train and score recipes on the same folds and budget. Run it again to resume."""
    with Terminal() as progress:
        done = medquorum.compare(
            data,
            recipe,
            output,
            folds=folds,
            share=share,
            sweep=sweep,
            minutes=minutes,
            steps=steps,
            epochs=epochs,
            positive=positive,
            where=where or (),
            seed=seed,
            ray=ray,
            progress=progress,
            **reading,
        )
    note_failures([problem.message for problem in done.problems])
    show(done, [*table(done.table()), "", *done.findings(), f"See {output / 'comparison.html'}"])
    raise typer.Exit(1 if done.problems else 0)


def demo(
    data: Annotated[Path | None, Argument(help="Real scans, instead of phantoms.")] = None,
    output: options.Output = Path("medquorum-demo"),
    minutes: Annotated[float, Option(help="Training time for each site.")] = 0.6,
    encoder: options.Encoder = None,
) -> None:
    """Train three sites, let them vote, and write the report."""
    with Terminal() as progress:
        evaluation = medquorum.demo(
            data, output, minutes=minutes, encoder=encoder, progress=progress
        )
    _present(evaluation, output / "report")


def _inspection_lines(found: "Inspection") -> list[str]:
    from medquorum.reports.wording import in_brief

    lines = table(found.facts())
    for effect, kinds in found.grouped_problems().items():
        problems = (problem for own in kinds.values() for problem in own)
        lines += ["", f"{effect}:", *(f"- {line}" for line in in_brief(problems))]
    lines += [] if found.problems else ["", "No problems found."]
    return lines + (["", f"See {found.contact_sheet}"] if found.contact_sheet else [])


def _present(evaluation: "Evaluation", folder: Path, shared: bool = False) -> None:
    from medquorum.cli.summaries import evaluation_lines

    note_failures([problem.message for problem in evaluation.problems])
    sending = [f"Only {folder / 'summary.json'} is fit to leave this site."] * shared
    show(evaluation, [*evaluation_lines(evaluation), f"See {folder / 'report.html'}", *sending])
    raise typer.Exit(1 if evaluation.problems else 0)
