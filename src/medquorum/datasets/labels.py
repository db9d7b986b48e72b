"""From the values, colours and names in a dataset's drawings to the labels that are learnt."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import natural_order
from medquorum.base.text import listed
from medquorum.datasets.label_map import DROPPED, LEFT_OUT, is_unnamed, label_key
from medquorum.datasets.options import Choices
from medquorum.scans.drawings.drawing import MAX_LABELS
from medquorum.scans.scan import UNLABELLED

ONE_LABEL = "lesion"

# LabelMe's and nnU-Net's own conventions.
_RESERVED = {"__ignore__": LEFT_OUT, "_background_": DROPPED, "background": DROPPED}


@dataclass(frozen=True)
class Labels:
    """`numbers` gives each region of the drawings its place in `names`, counted from 1.

    `chosen` says that the user or a model picked them.
    """

    names: list[str]
    numbers: dict[str, int]
    chosen: bool = False

    def number_of(self, region: str) -> int:
        return self.numbers.get(region, 0)

    def among(self, regions: Collection[str]) -> set[int]:
        return set(map(self.number_of, regions)) - {0, UNLABELLED}

    def as_for(self, names: Sequence[str], root: Path) -> "Labels":
        """Numbered as a model with these labels numbers them."""
        places = {label_key(name): place for place, name in enumerate(names, 1)}
        if len(names) == len(self.names) == 1:
            return replace(self, names=list(names))
        if self.names == [ONE_LABEL] and self.numbers.keys() <= set(names):
            # These cases happen to show only one of the model's numbered labels.
            return Labels(list(names), {own: places[label_key(own)] for own in self.numbers})
        if not all(label_key(name) in places for name in self.names):
            raise MedquorumError(
                f"The masks in {root} have the labels {listed(self.names)}, but the model has "
                f"{listed(names)}. Match them with --labels or --label-map."
            )
        moved = {n: places[label_key(name)] for n, name in enumerate(self.names, 1)}
        return Labels(list(names), {region: moved.get(n, n) for region, n in self.numbers.items()})


def choose_labels(
    root: Path, cases: Sequence[Collection[str]], order: Sequence[str], choices: Choices
) -> Labels:
    """`cases` holds the names of each case's regions, and `order` any that the dataset numbers."""
    uses = Counter(region for regions in cases for region in regions)
    regions = [*dict.fromkeys([*filter(uses.get, order), *sorted(uses, key=natural_order)])]
    label_map = choices.label_map
    # Some tools save "on" as 1, and others as white or very nearly.
    on = all(each == "1" or (each.isdigit() and 250 <= int(each) <= 255) for each in regions)
    single = all(map(is_unnamed, regions)) and (
        len(regions) < 2 or (on and max(map(len, cases)) < 2)
    )
    spelling = {label_key(region): region for region, _ in uses.most_common()[::-1]}
    spelling |= {label_key(name): name for name in label_map.renames.values()}

    def name_of(region: str) -> str:
        if label_map.find(region) is not None:
            return label_map.new_name(region)
        if single:
            return label_map.new_name(ONE_LABEL)
        return _RESERVED.get(region, spelling[label_key(region)])

    names = {region: name_of(region) for region in regions}
    kept = [name for name in dict.fromkeys(names.values()) if name not in (DROPPED, LEFT_OUT)]
    known = {label_key(key): name for region, name in names.items() for key in (region, name)}
    expected = all(label_key(n) in known and not is_unnamed(n) for n in choices.model_labels)
    if wanted := choices.labels or (choices.model_labels if expected else ()):
        if missing := [name for name in wanted if label_key(name) not in known]:
            raise MedquorumError(
                f"No mask in {root} has {missing[0]!r}. They have: {listed(kept, 40)}."
            )
        chosen = dict.fromkeys(known[label_key(name)] for name in wanted)
        kept = [name for name in chosen if name in kept]
    numbers = {LEFT_OUT: UNLABELLED} | {name: number for number, name in enumerate(kept, 1)}
    numbered = {region: numbers.get(name, 0) for region, name in names.items()}
    return Labels(kept or [ONE_LABEL], numbered, bool(wanted or label_map.renames))


def too_many(root: Path, labels: Labels) -> str | None:
    if len(labels.names) <= MAX_LABELS:
        return None
    return (
        f"The masks in {root} hold {len(labels.names)} values, and the limit is {MAX_LABELS} "
        "labels. Choose some with --labels, or save them as PNG with one value for each label."
    )
