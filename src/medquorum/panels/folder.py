"""A panel on disk is a folder of model files, and nothing else is needed to change it."""

from collections.abc import Iterable
from pathlib import Path

from medquorum import starters
from medquorum.base.errors import MedquorumError, Problem, RefusedModelError
from medquorum.base.files import PathLike, as_paths, natural_order, unused, write_bytes
from medquorum.base.text import listed
from medquorum.datasets.label_map import GivenMap, LabelMap
from medquorum.models import archive
from medquorum.models.model import ModelInfo, admit, describe
from medquorum.panels.alignment import align, store_maps

_REMOVED = "removed"


def member_files(models: PathLike | Iterable[PathLike]) -> list[Path]:
    """The model files that a mix of files and panel folders stands for."""
    files = []
    for path in map(starters.located, as_paths(models)):
        found = _files_in(path) if path.is_dir() else [path]
        if not found:
            raise MedquorumError(f"{path} holds no .mqm file. Add one with: medquorum panel add")
        files += found
    if not files:
        raise MedquorumError("No model was given. Name a model file or a panel folder.")
    return files


def is_model(path: Path) -> bool:
    """Whether it is meant as a model file, a starter or a panel folder."""
    path = starters.located(path)
    return bool(_files_in(path)) if path.is_dir() else path.suffix.lower() == archive.SUFFIX


def panel_list(panel: PathLike) -> tuple[list[ModelInfo], list[Problem]]:
    """The members of a panel folder, and its files that cannot be read as models."""
    members, problems = [], []
    for file in _files_in(Path(panel)):
        try:
            members.append(describe(file))
        except RefusedModelError as error:
            problems.append(Problem(file.name, "refused", str(error)))
    return members, problems


def panel_add(
    panel: PathLike, models: PathLike | Iterable[PathLike], *, label_map: GivenMap = None
) -> list[Path]:
    """Check the models and copy them into a panel folder: all of them, or none.

    The folder keeps `label_map` for the members that it names.
    """
    folder = Path(panel)
    members = {each.id: each for each in (panel_list(folder)[0] if folder.exists() else [])}
    new: dict[Path, bytes] = {}
    for source in member_files(models):
        data = archive.read_file(source)
        contents = admit(data, source)
        if contents.id not in members:
            members[contents.id] = describe(source)
            target = folder / f"{source.stem}{archive.SUFFIX}"
            taken = target.exists() or target in new
            new[_with_id(target, contents.id) if taken else target] = data
    store_maps(folder, align(list(members.values()), LabelMap.of(label_map)).renames)
    for target, data in new.items():
        write_bytes(target, data)
    return list(new)


def panel_remove(panel: PathLike, member: str) -> Path:
    """Take a member's vote away, and return where its file now is."""
    files = _files_in(Path(panel))
    file = next((f for f in files if member in (f.stem, f.name, str(f))), None)
    if file is None:
        names = listed(f.stem for f in files) or "none"
        raise MedquorumError(f"{panel} has no member {member!r}. Its members are: {names}.")
    return set_aside(file)


def set_aside(file: Path) -> Path:
    """A model file may be the only copy, so it moves to `removed/` instead of being deleted."""
    target = file.parent / _REMOVED / file.name
    target.parent.mkdir(exist_ok=True)
    return file.rename(unused(target))


def _with_id(path: Path, model_id: str) -> Path:
    return path.with_stem(f"{path.stem}-{model_id[:8]}")


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise MedquorumError(f"There is no panel folder at {folder}. Check the name.")
    files = (f for f in folder.glob("[!.]*") if f.suffix.lower() == archive.SUFFIX)
    return sorted(files, key=lambda file: natural_order(file.name))
