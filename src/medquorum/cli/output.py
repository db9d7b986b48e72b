"""Results go to standard output, as text or one JSON document; all else goes to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

from medquorum.base.progress import Progress
from medquorum.base.text import duration, plain_value

if TYPE_CHECKING:
    import rich.progress

# Python's own start-up, which is all processor time, counts against --minutes too.
STARTED = time.monotonic() - time.process_time()

_MOST_NOTES = 20

as_json = False


def show(document: object, lines: Iterable[str]) -> None:
    if as_json:
        print(json.dumps(document, indent=2, default=plain_value))
    else:
        for line in lines:
            print(_harmless(line))
    sys.stdout.flush()


def note(message: str) -> None:
    print(_harmless(message), file=sys.stderr, flush=True)


def note_failures(messages: Sequence[str]) -> None:
    # Every frame of a loop fails alike.
    messages = list(dict.fromkeys(messages))
    for message in messages[:_MOST_NOTES]:
        note(message)
    if len(messages) > _MOST_NOTES:
        note(f"{len(messages) - _MOST_NOTES} more are listed in the output.")


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _harmless(text: str) -> str:
    """A file name cannot move the cursor or recolour the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class Terminal(Progress):
    """A bar with the time left, or in a log a line now and then. Quick work shows neither."""

    def __init__(self) -> None:
        self._stage = ""
        self._began = time.monotonic()
        self._interactive = sys.stderr.isatty()
        self._next = self._began + (1 if self._interactive else 5)
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        # Libraries print there too, as Ray does when a machine is lost.
        self._stdout, sys.stdout = sys.stdout, sys.stderr
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if self._bar:
            self._bar.stop()
        if kind is KeyboardInterrupt:
            note("Stopped before the end. Run the same command to finish.")
        sys.stdout = self._stdout

    def say(self, message: str) -> None:
        note(message)

    def update(self, stage: str, fraction: float, seconds_left: float | None = None) -> None:
        now = time.monotonic()
        changed = stage != self._stage
        if changed:
            self._stage, self._began = stage, now
        if now < self._next and not (changed and self._bar):
            return
        self._next = now + (0.25 if self._interactive else 20)
        if seconds_left is None and fraction and not changed:
            seconds_left = (now - self._began) * (1 - fraction) / fraction
        left = "" if seconds_left is None else f"{duration(seconds_left)} left"
        if self._interactive:
            self._bar = bar = self._bar or _start_bar()
            bar.update(
                bar.task_ids[0], description=stage, completed=fraction, left=left, refresh=True
            )
        else:
            note(f"{stage} {fraction:.0%} {left}".strip())


def _start_bar() -> "rich.progress.Progress":
    from rich import console, progress

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        "{task.fields[left]}",
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
    )
    bar.add_task("", total=1, left="")
    bar.start()
    return bar
