"""The panels that are served. Each is loaded again when its files or the signers change."""

import json
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from medquorum import starters
from medquorum.base.errors import MedquorumError
from medquorum.base.files import stamp
from medquorum.base.home import home
from medquorum.models.archive import SUFFIX
from medquorum.models.model import describe, load_model
from medquorum.panels.folder import is_model, panel_add
from medquorum.panels.membership import admitted
from medquorum.panels.panel import Panel
from medquorum.store.database import Database, NotFoundError

NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$"


@dataclass(frozen=True)
class Purpose:
    """What a panel is for, which must be said of one that has no member yet."""

    task: str
    labels: list[str]


class Panels:
    def __init__(self, database: Database, outside: Sequence[Path] = ()) -> None:
        """`outside` are the user's own folders, which are served where they lie."""
        self._database, self._trusted = database, home() / "trusted"
        self._outside = {name_for(folder): folder.absolute() for folder in outside}
        self._loaded: dict[str, tuple[str, Panel]] = {}
        self._loading = threading.Lock()

    def names(self) -> list[str]:
        own = (each.name for each in self._database.folder.glob("panels/*/"))
        return list(dict.fromkeys([*self._outside, *sorted(own)]))

    def folder(self, name: str) -> Path:
        folder = self._outside.get(name) or self._database.place("panels", name)
        if not re.fullmatch(NAME, name) or not folder.is_dir():
            raise NotFoundError("panel")
        return folder

    def add(self, name: str, purpose: Purpose | None = None) -> None:
        if name.casefold() in map(str.casefold, self.names()):
            raise MedquorumError(f"There is a panel called {name}. Choose another name.")
        if purpose:
            row = (name, purpose.task, json.dumps(purpose.labels))
            self._database.rows("INSERT OR REPLACE INTO panels VALUES (?, ?, ?)", *row)
        self._database.place("panels", name).mkdir(parents=True, exist_ok=True)

    def offer(self, files: Sequence[Path]) -> None:
        """A panel for each starter and each of these files, which can then grow like any other."""
        for file in sorted(starters.FOLDER.glob(f"*{SUFFIX}")):
            if not (folder := self._database.place("panels", file.stem)).exists():
                panel_add(folder, file)
        for file in files:
            folder = self._database.place("panels", name_for(file))
            removed = {describe(each).id for each in folder.glob(f"removed/*{SUFFIX}")}
            if describe(file).id not in removed:
                panel_add(folder, file)

    def purpose(self, name: str) -> Purpose | None:
        query = "SELECT task, labels FROM panels WHERE name = ?"
        rows = self._database.rows(query, name)
        return next((Purpose(task, json.loads(labels)) for task, labels in rows), None)

    def loaded(self, name: str) -> Panel | None:
        """None if it has no member."""
        folder = self.folder(name)
        watched = [Path(each) for each in os.scandir(folder) if not each.name.startswith(".")]
        state = stamp([self._trusted, *sorted(watched)])
        if (known := self._loaded.get(name)) and known[0] == state:
            return known[1]
        with self._loading:
            if (known := self._loaded.get(name)) and known[0] == state:
                return known[1]
            if not is_model(folder):
                return None
            # A new file may be half copied, or a stranger's. The other members go on.
            members, fits, notes = admitted(folder, partial(load_model, threads=1), lenient=True)
            panel = Panel(members, fits=fits, notes=notes)
            self._loaded[name] = state, panel
            return panel


def name_for(path: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", path.resolve().name.removesuffix(SUFFIX))
    return name.strip("-_")[:60] or "panel"
