"""Which of a panel's model files get a vote, and why the others do not."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from medquorum import starters
from medquorum.base.errors import DistrustedError, MedquorumError, RefusedModelError
from medquorum.base.files import PathLike, as_paths
from medquorum.base.machine import in_parallel
from medquorum.models.model import Model, ModelInfo, Weighted
from medquorum.panels.fit import Fit, stored_fit
from medquorum.panels.folder import member_files

Member = TypeVar("Member", Model, ModelInfo, Weighted)


def admitted(
    models: PathLike | Iterable[PathLike],
    opened: Callable[[Path], Member],
    *,
    fitted: bool = True,
    lenient: bool = False,
) -> tuple[list[Member], list[Fit], list[str]]:
    """The models, their folders' fits, and a line for each one whose signer was removed.

    If `lenient`, every other refused file gets a line too. One asked for by name always raises.
    """
    paths = [starters.located(path) for path in as_paths(models)]

    def attempt(file: Path) -> Member | RefusedModelError:
        try:
            return opened(file)
        except RefusedModelError as error:
            if file in paths or not (lenient or isinstance(error, DistrustedError)):
                raise
            return error

    files = member_files(paths)
    outcomes = list(in_parallel(attempt, files))
    errors = {
        f: e for f, e in zip(files, outcomes, strict=True) if isinstance(e, RefusedModelError)
    }
    members = [each for each in outcomes if not isinstance(each, RefusedModelError)]
    if not members:
        raise errors[files[0]]
    fits = [fit for path in paths if fitted and path.is_dir() and (fit := stored_fit(path))]
    return (
        members,
        fits,
        [f"{file.stem} has no vote: {error.why}." for file, error in errors.items()],
    )


def seated(
    members: Sequence[Member], weights: Mapping[str, float]
) -> tuple[list[Member], list[str]]:
    """The members that vote, and a line for each that does not."""
    reasons = absences(members, weights)
    if len(reasons) == len(members):
        raise MedquorumError(
            f"No member in {members[0].path.parent} has a vote left. Run panel fit again."
        )
    lines = [f"{members[n].path.stem} has no vote: {why}." for n, why in reasons.items()]
    return [member for n, member in enumerate(members) if n not in reasons], lines


def votes_in(folder: Path, members: Sequence[ModelInfo]) -> list[float | str]:
    """Each member's weight, or why it has no vote."""
    weights = fit.weights if (fit := stored_fit(folder)) else {}
    trusted = [member for member in members if member.trusted_as]
    reasons = {trusted[place].path: why for place, why in absences(trusted, weights).items()}
    return [
        reasons.get(each.path, weights.get(each.id, 1))
        if each.trusted_as
        else "its signer is not trusted"
        for each in members
    ]


def absences(members: Sequence[Member], weights: Mapping[str, float]) -> dict[int, str]:
    """Why a member has no vote, by its place."""
    reasons: dict[int, str] = {}
    first: dict[str, Member] = {}
    # Signing a model anew does not get it past a fit.
    for place, member in sorted(enumerate(members), key=lambda pair: pair[1].id not in weights):
        if member.substance in first:
            reasons[place] = f"it is the same model as {first[member.substance].path.stem}"
        elif weights.get(member.id) == 0:
            reasons[place] = "panel fit found it of no use here"
        first.setdefault(member.substance, member)
    standing = [member for place, member in enumerate(members) if place not in reasons]
    heirs = {ancestor: member for member in standing for ancestor in member.card.ancestors}
    for place, member in enumerate(members):
        twins = (other.id for other in members if other.substance == member.substance)
        heir = next((heirs[each] for each in twins if each in heirs), None)
        if place not in reasons and heir and heir.substance != member.substance:
            reasons[place] = f"{heir.path.stem} was made from it, and votes in its place"
    return dict(sorted(reasons.items()))
