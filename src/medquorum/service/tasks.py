"""What each kind of job does. Any may be run again after a stop, and then finishes its work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import medquorum
from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import WriteError
from medquorum.base.progress import Progress
from medquorum.datasets.options import Options
from medquorum.datasets.own_files import SUMMARY
from medquorum.panels.folder import is_model
from medquorum.reports import wording
from medquorum.reports.evaluation import Evaluation
from medquorum.service.answering import Answerer, Order
from medquorum.service.cases import accepted_cases
from medquorum.service.node.answering import SeriesAnswerer
from medquorum.store.jobs import Job
from medquorum.store.results import Reading
from medquorum.store.site import Site
from medquorum.workflows.inputs import Input
from medquorum.workflows.spreading import Size, spreading

MODEL, REPORT, NETWORK = "model.mqm", "report.html", "network.onnx"
FILES = (MODEL, REPORT, "report.csv", "report.json", SUMMARY, "comparison.html", "comparison.csv")

Outcome = dict[str, Any]


def _predict(site: Site, job: Job, progress: Progress) -> Outcome:
    progress.update("Reading", 0)
    answerer = (
        SeriesAnswerer(site, job)
        if "sent" in job.request
        else Answerer(site, Order(**job.request), site.upload(job.id), job.owner, job.id)
    )
    found, skipped = answerer.inputs()
    named = {answerer.id_of(each): each for each in found}
    done = set(site.results.among(named))
    waiting = [result for result in named if result not in done]

    def attempt(pair: tuple[Input, str]) -> Reading | str:
        try:
            return answerer.answer(*pair)
        except WriteError:
            raise
        except MedquorumError as error:
            return explain(error)

    # Someone is waiting for a single scan, or for a series from the PACS.
    ray = site.ray if len(waiting) > 1 and "sent" not in job.request else None
    size: Size = "large" if any(each.is_large for each in found) else "small"
    progress.update("Predicting", len(done) / max(len(named), 1))
    failures: list[str] = []
    try:
        with spreading(ray, [site.upload(job.id)]) as spread:
            for outcome in spread(attempt, ((named[r], r) for r in waiting), len(waiting), size):
                # It raises if the job was cancelled meanwhile.
                progress.update("Predicting", (len(done) + len(failures) + 1) / len(named))
                if isinstance(outcome, str):
                    failures.append(outcome)
                else:
                    answerer.keep(outcome)
                    done.add(outcome.id)
    finally:
        for result in set(waiting) - done:
            site.results.file(result).unlink(missing_ok=True)
    answerer.finish(done)
    if failures and not done:
        raise MedquorumError(failures[0])
    return {"results": site.results.among(done), "failures": failures, "skipped": skipped}


@contextmanager
def _data(site: Site, job: Job) -> Iterator[tuple[Path, Options]]:
    """The job's data set, or else its panel's accepted cases."""
    if dataset := job.request.get("dataset"):
        options: Any = site.datasets.get(dataset).options
        yield site.datasets.root(dataset), options
    else:
        with accepted_cases(site, job.request["panel"]) as found:
            yield found


def _given(job: Job, *names: str) -> dict[str, Any]:
    return {name: job.request[name] for name in names if job.request.get(name) is not None}


def _inspect(site: Site, job: Job, progress: Progress) -> Outcome:
    with _data(site, job) as (data, options):
        found = medquorum.inspect(
            data, site.jobs.folder(job.id) / REPORT, progress=progress, **options
        )
    problems = {
        effect: wording.in_brief(problem for own in kinds.values() for problem in own)
        for effect, kinds in found.grouped_problems().items()
    }
    stopped = any(problem.effect == "stops" for problem in found.problems)
    return {
        "task": found.task,
        "cases": found.cases,
        "trainable": bool(found.task and found.cases and not stopped),
        "facts": found.facts(),
        "problems": problems,
    }


def _made(site: Site, job: Job, make: Callable[[Path], object]) -> Path:
    if not (model := site.jobs.folder(job.id) / MODEL).exists():
        make(model)
    return model


def _scores(evaluation: Evaluation) -> Outcome:
    columns, against = evaluation.columns(), evaluation.against
    table = columns + [(each.name, each.scores) for each in evaluation.subgroups]
    if against:
        table = [("With it", evaluation.scores), ("As it is", against.scores)]
    return {
        "cases": evaluation.cases,
        "table": wording.score_table(table, evaluation.distance_unit),
        "scores": evaluation.scores,
        "against": against,
        "verdict": against and against.verdict("the panel as it is"),
        "caveats": evaluation.notes + evaluation.caveats(),
    }


def _train(site: Site, job: Job, progress: Progress) -> Outcome:
    """With a panel, the model starts from its best member, and is scored within it."""
    from medquorum.training.teaching import head_start

    name, folder = job.request.get("panel"), site.jobs.folder(job.id)
    panel = site.panels.loaded(name) if name else None
    given = _given(job, "recipe", "minutes", "epsilon", "positive", "sensitivity")
    if panel and (start := head_start(panel, given.get("recipe"))):
        given["start_from"] = start.path
        progress.say(f"It starts from {start.name}, and would vote in its place.")
    elif panel:
        progress.say("No member can be trained further with this recipe, so it starts afresh.")
    with _data(site, job) as (data, options):
        model = _made(
            site,
            job,
            lambda file: medquorum.train(data, file, progress=progress, **given, **options),
        )
        current = [site.panels.folder(name)] if name and panel else []
        against = current[0] if current else None
        try:
            evaluation = medquorum.evaluate(
                data, [*current, model], folder, against=against, progress=progress, **options
            )
        except MedquorumError as error:
            return {"caveats": [f"It could not be scored. {explain(error)}"]} | _described(model)
    return _scores(evaluation) | _described(model)


def _described(model: Path) -> Outcome:
    info = medquorum.describe(model)
    return {"model": info.id, "leak": info.card.audit and wording.leak_in_words(info.card.audit)}


def _evaluate(site: Site, job: Job, progress: Progress) -> Outcome:
    given = _given(job, "by", "share", "positive")
    with _data(site, job) as (data, options):
        panel, folder = _members(site, job), site.jobs.folder(job.id)
        return _scores(
            medquorum.evaluate(
                data, panel, folder, ray=site.ray, progress=progress, **given, **options
            )
        )


def _fit(site: Site, job: Job, progress: Progress) -> Outcome:
    given = _given(job, "positive", "sensitivity")
    with _data(site, job) as (data, options):
        return vars(
            medquorum.panel_fit(_members(site, job), data, progress=progress, **given, **options)
        )


def _merge(site: Site, job: Job, progress: Progress) -> Outcome:
    with _data(site, job) as (data, options):
        given = _given(job, "minutes", "recipe")
        given.update(options, images=data, progress=progress)
        model = _made(site, job, lambda file: medquorum.merge(_members(site, job), file, **given))
    likeness = medquorum.describe(model).card.against_teachers or {}
    scores = {name: own.model_dump() for name, own in likeness.items() if name != "hd95"}
    return _described(model) | {"table": wording.score_table([("Against the panel", scores)], None)}


def _audit(site: Site, job: Job, progress: Progress) -> Outcome:
    with _data(site, job) as (data, options):
        audit = medquorum.audit(data, _members(site, job), progress=progress, **options)
    return {"audit": audit, "leak": wording.leak_in_words(audit)}


def _compare(site: Site, job: Job, progress: Progress) -> Outcome:
    given = _given(job, "recipes", "folds", "minutes")
    with _data(site, job) as (data, options):
        done = medquorum.compare(
            data,
            output=site.jobs.folder(job.id),
            ray=site.ray,
            progress=progress,
            **given,
            **options,
        )
    return {"table": done.table(), "caveats": done.findings()}


def _import(site: Site, job: Job, progress: Progress) -> Outcome:
    with _data(site, job) as (data, options):
        given = {**options, **_given(job, "size", "scaling", "mean", "std", "activation", "labels")}
        given.pop("where", None)
        network = site.upload(job.id) / NETWORK
        model = _made(
            site,
            job,
            lambda file: medquorum.import_model(
                network, file, sample=data, progress=progress, **given
            ),
        )
    held_out = medquorum.describe(model).card.held_out
    scores = [("The sample", held_out.model_dump()["scores"])] if held_out else []
    return _described(model) | {
        "table": wording.score_table(scores, held_out.distance_unit if held_out else None)
    }


def _members(site: Site, job: Job) -> Path:
    if not is_model(folder := site.panels.folder(job.request["panel"])):
        raise MedquorumError(f"The panel {job.request['panel']} has no member. Add one first.")
    return folder


TASKS: dict[str, Callable[[Site, Job, Progress], Outcome]] = {
    "predict": _predict,
    "inspect": _inspect,
    "train": _train,
    "evaluate": _evaluate,
    "fit": _fit,
    "merge": _merge,
    "audit": _audit,
    "compare": _compare,
    "import": _import,
}
