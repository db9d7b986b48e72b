"""A batch of inputs against what its output folder holds: what is done, to do, and to be spared."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import is_filled
from medquorum.base.machine import release_freed_memory
from medquorum.base.packed import Packed
from medquorum.base.progress import Progress
from medquorum.base.text import counted
from medquorum.base.zips import exists
from medquorum.scans.names import stem_of
from medquorum.workflows.inputs import Input
from medquorum.workflows.journal import Journal, Record, Row, open_journal
from medquorum.workflows.outputs import Outputs
from medquorum.workflows.spreading import Spread

# After this many refusals in a row, it is taken to be the wrong model.
_TRIALS = 20


def worked_through(
    found: Iterable[Input], outputs: Outputs, table: Path, spread: Spread, progress: Progress
) -> tuple[Packed[Row], int]:
    """The rows, and how many of them an earlier run made."""
    with open_journal(outputs.folder, progress) as journal:
        _check_can_replace(found, outputs, journal)
        journal.keep_if_edited(table)
        journal.forget_failures()
        plan = _Plan(outputs, journal)
        for each in _apart_from_earlier(found, journal):
            plan.add(each)
        journal.commit()
        release_freed_memory()
        try:
            rows = Packed(plan.rows(spread, progress))
        finally:
            journal.write_table(table, outputs.columns, plan.blocked)
        if earlier := journal.row_count() + len(plan.blocked) - len(rows):
            progress.say(f"{table.name} also has {counted(earlier, 'row')} from earlier runs.")
        return rows, plan.resumed


def _check_can_replace(found: Iterable[Input], outputs: Outputs, journal: Journal) -> None:
    """A run with the wrong model must not wipe out the right one's results."""

    def is_anothers(each: Input) -> bool:
        known = journal.find(each.name)
        if not known or not known.stamp or known.source != each.source.path.absolute():
            return False
        return not outputs.panel.id.startswith((known.row or {})["panel"])

    refusal = None
    for each in islice(filter(is_anothers, found), _TRIALS):
        if not (refusal := outputs.refusal(each)):
            return
    if refusal:
        raise MedquorumError(
            f"{outputs.folder} holds another model's results for scans that this one refuses, and "
            f"was left as it is. Check the model, or choose another output folder. {refusal}"
        )


def _apart_from_earlier(found: Iterable[Input], journal: Journal) -> Iterator[Input]:
    """Number any name under which an earlier run keeps the results of another picture."""

    def is_free(name: str, path: Path) -> bool:
        known = journal.find(name)
        if not known or known.source == path.absolute():
            return True
        return not exists(known.source) or known.source.resolve() == path.resolve()

    taken: set[str] = set()
    for each in found:
        if not is_free(each.name, each.source.path):
            taken = taken or {other.name.casefold() for other in found}
            names = (f"{each.name}-{number}" for number in count(2))
            name = next(
                n for n in names if n.casefold() not in taken and is_free(n, each.source.path)
            )
            taken.add(name.casefold())
            each = replace(each, name=name)
        yield each


class _Plan:
    """Which inputs are done, which have a user's file in their way, and which are to do."""

    def __init__(self, outputs: Outputs, journal: Journal) -> None:
        self._outputs, self._journal = outputs, journal
        # For each input, its row or else its name, file and stamp.
        self._steps = Packed[Row | tuple[str, str, str]]()
        self._waiting = Packed[Input]()
        self._large = False
        self.blocked = Packed[Row]()
        self.resumed = 0

    def add(self, each: Input) -> None:
        outputs, source = self._outputs, each.source.path.absolute()
        known, files, stamp = (
            self._journal.find(each.name),
            outputs.files(each),
            outputs.stamp(each),
        )
        if not known and (present := [file for file in files if file.exists()]):
            message = f"{present[0]} was not made by predict. Choose another output folder."
            self.blocked.append(row := outputs.failure(each, message))
            self._steps.append(row)
        elif known and known.row and known.stamp == stamp and all(map(is_filled, files)):
            self._steps.append({column: known.row.get(column) for column in outputs.columns})
            self.resumed += 1
        else:
            self._journal.keep_if_corrected(each.name)
            self._retire_twin(each, source)
            # Claimed first, so that after a stop its files are known to be ours.
            self._journal.note(each.name, Record(source))
            self._steps.append((each.name, str(source), stamp))
            self._waiting.append(each)
            self._large = self._large or each.is_large

    def _retire_twin(self, each: Input, source: Path) -> None:
        """A name gains or loses its extension as another file of that stem comes or goes."""
        stem = stem_of(source.name)
        ending = source.name.removeprefix(stem)
        twin = each.name.removesuffix(ending) if each.name.endswith(ending) else each.name + ending
        if ending and (known := self._journal.find(twin)) and known.source == source:
            self._journal.keep_if_corrected(twin)
            self._outputs.remove(replace(each, name=twin))
            self._journal.note(twin, Record(source))

    def rows(self, spread: Spread, progress: Progress) -> Iterator[Row]:
        """Only this process writes to the journal, so a result that Ray made twice counts once."""
        outputs, total = self._outputs, len(self._waiting)
        made = spread(outputs.make, self._waiting, total, "large" if self._large else "small")
        results = progress.over("Predicting", made, total)
        for step in self._steps:
            if isinstance(step, dict):
                yield step
                continue
            (name, source, stamp), row = step, next(results)
            good = stamp if row["status"] != "failed" else None
            kept = row | {"labels": outputs.panel.labels}
            self._journal.note(name, Record(Path(source), good, kept))
            yield row
        # The last one is reported once it is asked for more.
        next(results, None)
