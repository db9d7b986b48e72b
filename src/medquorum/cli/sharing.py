"""merge and report, and the commands that need scans: panel fit, model import and model audit."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import medquorum
from medquorum.base.text import counted, duration
from medquorum.cli import options
from medquorum.cli.output import STARTED, Terminal, note_failures, show

_PREPARATION = "How the network's input was prepared"


@options.with_reading
def merge(
    models: Annotated[list[Path], Argument(help="Model files, panel folders or starters.")],
    output: options.ModelOutput,
    images: Annotated[
        Path | None, Option(help="Teach one small model the panel's answers on these scans.")
    ] = None,
    average: Annotated[
        bool, Option("--average", help="Average models that were trained --from the same one.")
    ] = False,
    recipe: Annotated[str | None, Option(metavar="NAME", help="The new model's recipe.")] = None,
    start_from: options.StartFrom = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    encoder: options.Encoder = None,
    device: options.Device = None,
    where: options.Where = None,
    split: options.Split = None,
    **reading: Any,
) -> None:
    """Make one model of several: from their answers on unlabelled scans, or from their weights."""
    from medquorum.cli.summaries import likeness_lines

    with Terminal() as progress:
        made = medquorum.merge(
            models,
            output,
            images=images,
            average=average,
            recipe=recipe,
            start_from=start_from,
            minutes=minutes,
            steps=steps,
            seed=seed,
            encoder=encoder,
            device=device,
            where=where or (),
            split=split,
            progress=progress,
            started=STARTED,
            **reading,
        )
    note_failures([problem.message for problem in made.problems])
    sources = counted(len(made.card.teachers or made.card.averaged), "model")
    wrote = f"Wrote {output} from {sources} in {duration(time.monotonic() - STARTED)}."
    show(made, [*likeness_lines(made.card), wrote])
    raise Exit(1 if made.problems else 0)


def report(
    summaries: Annotated[list[Path], Argument(help="Files from evaluate --share.")],
    output: options.Output,
    name: Annotated[str | None, Option(help="What to call this site in the table.")] = None,
) -> None:
    """Combine the sites' signed summaries into a results table and a methods paragraph."""
    from medquorum.cli.summaries import study_lines

    study = medquorum.report(summaries, output, name=name)
    show(study, [*study_lines(study), f"See {output / 'report.html'}"])


@options.with_reading
def panel_fit(
    paths: Annotated[
        list[Path], Argument(metavar="[PANEL] DATA", help="The panel folder, and labelled cases.")
    ],
    model: Annotated[Path | None, Option("--model", "-m", help="The panel folder.")] = None,
    positive: options.Positive = None,
    sensitivity: options.Sensitivity = None,
    where: options.Where = None,
    split: options.Split = None,
    **reading: Any,
) -> None:
    """Weigh the members and set thresholds on your own cases, and show what each member adds."""
    from medquorum.cli.summaries import fitting_lines

    panel, data = _model_and_data(paths, model)
    with Terminal() as progress:
        fitting = medquorum.panel_fit(
            panel,
            data,
            positive=positive,
            sensitivity=sensitivity,
            where=where or (),
            split=split,
            progress=progress,
            **reading,
        )
    note_failures([problem.message for problem in fitting.problems])
    show(fitting, [*fitting_lines(fitting), f"Kept in {panel}. evaluate leaves these cases out."])
    raise Exit(1 if fitting.problems else 0)


@options.with_reading
def model_audit(
    paths: Annotated[
        list[Path], Argument(metavar="[MODEL] DATA", help="A model, and the folder it learnt from.")
    ],
    model: Annotated[Path | None, Option("--model", "-m", help="The model or panel.")] = None,
    where: options.Where = None,
    split: options.Split = None,
    **reading: Any,
) -> None:
    """Test whether a model gives away which cases it was trained on."""
    from medquorum.cli.summaries import audit_lines
    from medquorum.reports.wording import leak_in_words

    audited, data = _model_and_data(paths, model)
    with Terminal() as progress:
        audit = medquorum.audit(
            data, audited, where=where or (), split=split, progress=progress, **reading
        )
    more = {"false_positives": audit.false_positives, "in_words": leak_in_words(audit)}
    show(audit.model_dump() | more, audit_lines(audit))


@options.with_reading
def model_import(
    network: Annotated[Path, Argument(help="An ONNX file of a network for pictures.")],
    output: options.ModelOutput,
    sample: Annotated[Path, Option(help="Pictures to check it on, with labels if possible.")],
    size: Annotated[
        str | None,
        Option(
            metavar="ROWSxCOLUMNS", help="If the file leaves it open.", rich_help_panel=_PREPARATION
        ),
    ] = None,
    scaling: Annotated[
        str,
        Option(
            metavar="NAME",
            help="0-1, 0-255, min-max, z-score or z-score-each.",
            rich_help_panel=_PREPARATION,
        ),
    ] = "0-1",
    mean: Annotated[
        str, Option(metavar="R,G,B", help="Taken off after scaling.", rich_help_panel=_PREPARATION)
    ] = "0",
    std: Annotated[
        str, Option(metavar="R,G,B", help="Divided by after that.", rich_help_panel=_PREPARATION)
    ] = "1",
    activation: Annotated[
        str | None, Option(metavar="NAME", help="sigmoid, softmax or none. Default: as fits.")
    ] = None,
    positive: options.Positive = None,
    credit: options.Credit = None,
    force: Annotated[bool, Option("--force", help="Even if it fails on the sample.")] = False,
    **reading: Any,
) -> None:
    """Sign an ONNX network as a member. --labels names its outputs in order."""
    from medquorum.cli.summaries import held_out_lines

    with Terminal() as progress:
        made = medquorum.import_model(
            network,
            output,
            sample=sample,
            size=size,
            scaling=scaling.lower(),
            mean=mean,
            std=std,
            activation=activation and activation.lower(),
            positive=positive,
            credits=credit or (),
            force=force,
            progress=progress,
            **reading,
        )
    note_failures([problem.message for problem in made.problems])
    scores = held_out_lines(made.card.held_out, "The sample") if made.card.held_out else []
    show(made, [*scores, f"Wrote {output}."])
    raise Exit(1 if made.problems else 0)


def _model_and_data(paths: list[Path], model: Path | None) -> tuple[Path, Path]:
    from medquorum.panels.folder import is_model

    given = [*filter(None, [model]), *paths]
    if len(given) != 2:
        raise medquorum.MedquorumError("Give the model or panel, and then the folder of cases.")
    first, second = given
    return (second, first) if is_model(second) and not is_model(first) else (first, second)
