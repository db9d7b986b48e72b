"""`report`: combine the sites' signed summaries."""

from collections.abc import Iterable
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike, as_paths
from medquorum.datasets.label_map import label_key
from medquorum.datasets.own_files import REPORT, SUMMARY
from medquorum.models.keys import THIS_SITE
from medquorum.reports.page import check_replaceable
from medquorum.reports.study import Study, study_of, write_study
from medquorum.reports.summary import Summary, read_summary


def report(
    summaries: PathLike | Iterable[PathLike],
    output: PathLike | None = None,
    *,
    name: str | None = None,
) -> Study:
    """Each is a file from `evaluate --share`, or the folder that it was written to.

    `name` is what to call this site.
    """
    files = [path / SUMMARY if path.is_dir() else path for path in as_paths(summaries)]
    if not files:
        raise MedquorumError("No summary was given. Each site makes one with evaluate --share.")
    folder = Path(output) if output else None
    if folder:
        check_replaceable(*(folder / each for each in REPORT[:3]))
        if (folder / REPORT[3]).exists():
            raise MedquorumError(f"{folder} holds an evaluation. Choose another output folder.")
    sites: dict[str, Summary] = {}
    cohorts: dict[str, Path] = {}
    signers = []
    for file in files:
        signer, summary = read_summary(file)
        signer = name if name and signer == THIS_SITE else signer
        if summary.cohort in cohorts:
            raise MedquorumError(
                f"{file} and {cohorts[summary.cohort]} are of the same cases, which would count "
                "twice. Leave one out."
            )
        if sites and _subject(summary) != _subject(next(iter(sites.values()))):
            raise MedquorumError(
                f"{file} differs from {files[0]} in its task, labels or positive class. "
                "Have it made again with --label-map or --positive."
            )
        cohorts[summary.cohort] = file
        signers.append(signer)
        number = signers.count(signer)
        sites[signer if number == 1 else f"{signer} ({number})"] = summary
    study = study_of(sites)
    study.caveats.extend(
        f"{signer} signed several summaries. Any case that is in more than one counts twice."
        for signer in dict.fromkeys(signers)
        if signers.count(signer) > 1
    )
    if folder:
        write_study(folder, study)
    return study


def _subject(summary: Summary) -> tuple[object, ...]:
    return summary.task, set(map(label_key, summary.labels)), label_key(summary.positive or "")
