"""Making sure that the members' votes are about the same things."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_json
from medquorum.base.text import listed
from medquorum.datasets.label_map import DROPPED, LEFT_OUT, LabelMap, is_unnamed, label_key
from medquorum.models.card import Card
from medquorum.scans.intensities import modality_code

_FILE, _FORMAT = "label-maps.json", 1

Renames = dict[str, str]


class Member(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def id(self) -> str: ...
    @property
    def card(self) -> Card: ...


@dataclass(frozen=True)
class Alignment:
    """The panel's labels and, for each member, which of its own make up each of them."""

    labels: list[str]
    groups: list[list[list[int]]]
    renames: dict[str, Renames]


def align(members: Sequence[Member], label_map: LabelMap) -> Alignment:
    """`label_map` goes before what a member's panel folder has stored for it."""
    check_kinds(members)
    stored = {folder: stored_maps(folder) for folder in {member.path.parent for member in members}}
    renames, groups = {}, []
    labels: dict[str, str] = {}
    for member in members:
        own, name = member.card.labels, member.path.stem
        given = {old: label_map.new_name(old, name) for old in own if label_map.find(old, name)}
        renamed = renames[member.id] = stored[member.path.parent].get(member.id, {}) | given
        unnamed = [label for label in own if is_unnamed(label) and label not in renamed]
        if unnamed and len(own) > 1 and len(members) > 1:
            raise MedquorumError(
                f"{member.path} calls its labels {listed(unnamed)}, which may mean other things "
                f"at other sites. Name them, as with --label-map {name}:{unnamed[0]}=NAME."
            )
        names = [renamed.get(label, label) for label in own]
        kept = {label_key(each): each for each in names if each not in (DROPPED, LEFT_OUT)}
        labels = labels or kept
        if not kept:
            raise MedquorumError(f"--label-map leaves {member.path} no label. Keep one.")
        if kept.keys() != labels.keys():
            raise MedquorumError(
                f"{member.path} cannot vote with {members[0].path}: they differ in labels, "
                f"{list(kept.values())} against {list(labels.values())}. "
                "Match them with --label-map, or leave one out."
            )
        groups.append([[n for n, each in enumerate(names) if label_key(each) == k] for k in labels])
    return Alignment(list(labels.values()), groups, renames)


def check_kinds(members: Sequence[Member]) -> None:
    def traits(card: Card) -> dict[str, str | None]:
        kind = f"volumes of {card.slices.sequences}" if card.slices else "pictures"
        return {
            "task": card.task,
            "modality": modality_code(card.modality) or card.modality,
            "input": f"{kind} in {card.units}" if card.units else kind,
        }

    first: dict[str, tuple[Path, str]] = {}
    for member in members:
        for trait, value in traits(member.card).items():
            if value and value != first.setdefault(trait, (member.path, value))[1]:
                raise MedquorumError(
                    f"{member.path} cannot vote with {first[trait][0]}: they differ in {trait}, "
                    f"{value!r} against {first[trait][1]!r}. Leave one out."
                )


def stored_maps(folder: Path) -> dict[str, Renames]:
    """New names for labels, by the member's id."""
    file = folder / _FILE
    if not file.is_file():
        return {}
    try:
        document = json.loads(file.read_bytes())
        if document["format"] > _FORMAT:
            raise MedquorumError(f"{file} is from a newer medquorum. Upgrade to use it.")
        return {
            member: {old: str(new) for old, new in own.items()}
            for member, own in document["members"].items()
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise MedquorumError(
            f"{file} is damaged. Remove it, and give --label-map again."
        ) from error


def store_maps(folder: Path, renames: dict[str, Renames]) -> None:
    earlier = stored_maps(folder)
    members = earlier | {member: own for member, own in renames.items() if own}
    if members != earlier:
        write_json(folder / _FILE, {"format": _FORMAT, "members": members})
