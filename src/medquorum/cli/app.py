"""The command tree, and how a failure ends it."""

import io
import sys
from typing import Annotated, NoReturn

import typer

import medquorum
from medquorum.base.errors import MedquorumError, explain
from medquorum.cli import manage, options, output, serving, sharing, verbs


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _group(
    "Train on your own medical images, share one signed model file, and vote as a panel. "
    "For research use. Every command takes --json and --debug."
)
for verb in (
    verbs.inspect,
    verbs.train,
    verbs.predict,
    verbs.evaluate,
    verbs.compare,
    sharing.merge,
    sharing.report,
    serving.serve,
    verbs.demo,
):
    app.command()(verb)
for name, summary, commands in (
    ("model", "Look into a model file, audit one, or import one.", manage.MODEL),
    ("panel", "Change a panel folder.", manage.PANEL),
    ("trust", "Choose whose models may run here.", manage.TRUST),
    ("token", "Choose who may use the service.", serving.TOKEN),
):
    group = _group(summary)
    for command, function in commands.items():
        group.command(command)(function)
    app.add_typer(group, name=name)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.show({"version": medquorum.__version__}, [f"medquorum {medquorum.__version__}"])
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


def run() -> None:
    # Taken out here, so that both work anywhere on the line and for every command.
    arguments = [each for each in sys.argv[1:] if each not in ("--json", "--debug")]
    output.as_json = "--json" in sys.argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(list(options.with_ray_address(arguments)), prog_name="medquorum")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        if isinstance(error, MedquorumError | OSError):
            _fail(explain(error))
        _fail(f"Unexpected {type(error).__name__}: {explain(error)} (--debug shows where).")


def _fail(message: str) -> NoReturn:
    output.note(f"error: {message}")
    output.show({"error": message}, [])
    sys.exit(2)
