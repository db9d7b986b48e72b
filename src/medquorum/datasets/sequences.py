"""Files that are one scan's co-registered sequences, such as p1_t1 and p1_t2."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from medquorum.base.files import natural_order
from medquorum.datasets.layouts import drawn_or_drawing
from medquorum.datasets.sheets import plain
from medquorum.scans.names import stem_of
from medquorum.scans.source import Sequences, Source

SEQUENCE = re.compile(
    r"(?:(.+?)[ _.-])?"
    r"(t1(?:w|n|c|ce|gd)?|t2(?:w|f)?|flair|stir|adc|dwi|hbv|pd|swi|ct|pet|suv|000\d)",
    re.IGNORECASE,
)


def stacked(
    sources: Mapping[str, Source],
    channel_names: Mapping[Path, Sequence[str]],
    wanted: Sequence[str],
) -> list[Source]:
    """Join sequences into one source each. `wanted` picks some of them, in that order.

    `channel_names` has the names that an nnU-Net folder gives to its numbers.
    """
    groups: dict[tuple[Path, str] | Source, dict[str, Source]] = defaultdict(dict)
    # Sequences that were outlined one by one are cases of their own.
    apart = drawn_or_drawing([name for name, source in sources.items() if source.is_volume])
    for name, source in sources.items():
        named = (
            source.is_volume and not source.part and SEQUENCE.fullmatch(stem_of(source.path.name))
        )
        if named and name not in apart and (named[1] or not named[2].isdigit()):
            group, sequence = groups[source.path.parent, named[1] or ""], named[2].lower()
            if sequence not in group:
                group[sequence] = source
                continue
        groups[source][""] = source

    found: list[Source] = []
    for key, members in groups.items():
        # Numbers are channels only if they count from 0 and do not go on as case numbers would.
        numbered = any(map(str.isdigit, members))
        counted = sorted(members) == [f"{n:04}" for n in range(len(members))] and len(members) < 10
        if not isinstance(key, tuple) or len(members) == 1 or (numbered and not counted):
            found += members.values()
            continue
        folder, prefix = key
        names = sorted(members, key=natural_order)
        given = channel_names.get(folder.parent, ())
        titles = given if numbered and len(set(given)) == len(names) else names
        members = {title: members[name] for title, name in zip(titles, names, strict=True)}
        by_plain = {plain(title): title for title in members}
        if wanted and all(plain(name) in by_plain for name in wanted):
            members = {name: members[by_plain[plain(name)]] for name in wanted}
        first = next(iter(members.values()))
        found.append(
            Sequences(
                path=folder / (prefix or "sequences"),
                files=tuple(file for member in members.values() for file in member.files),
                is_volume=True,
                tags=first.tags,
                ties=first.ties,
                members=members,
            )
        )
    return found
