"""Everything that the service keeps, opened together."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from medquorum.store.database import Database
from medquorum.store.datasets import Datasets
from medquorum.store.deliveries import Outbox
from medquorum.store.jobs import Jobs
from medquorum.store.panels import Panels
from medquorum.store.results import Results
from medquorum.store.series import Inbox
from medquorum.store.tokens import Tokens


class Site:
    def __init__(self, outside: Sequence[Path] = (), ray: str | None = None) -> None:
        """`ray` is the address of the cluster that runs its batches."""
        self.ray = ray
        self.database = database = Database()
        self.tokens, self.jobs, self.results = Tokens(database), Jobs(database), Results(database)
        self.datasets, self.panels = Datasets(database), Panels(database, outside)
        self.inbox, self.outbox = Inbox(database), Outbox(database)
        self._outside = [folder.absolute() for folder in outside]

    def upload(self, name: str) -> Path:
        """Where scans wait until they are answered."""
        return self.database.place("uploads", name)

    def sweep(self) -> None:
        """With nothing running: delete the files that a stop left without an owner."""
        self.results.sweep()
        for half_written in self.database.folder.glob("received/*/.*"):
            half_written.unlink()
        owned = {
            "uploads": {job.id for job in self.jobs.open()},
            "datasets": {each.id for each in self.datasets.all()},
            "jobs": {job for (job,) in self.database.rows("SELECT id FROM jobs")},
            "accepted": set(),
            "slicer": set(),
        }
        for kind, names in owned.items():
            for folder in self.database.folder.glob(f"{kind}/*"):
                if folder.name not in names:
                    shutil.rmtree(folder)

    def without_paths(self, message: str, names: Mapping[Path, str] | None = None) -> str:
        """Files as their sender named them, and nothing of where they lie here."""
        own = (*self._outside, self.database.folder, self.database.folder.parent)
        for folder, name in [*(names or {}).items(), *((each, each.name) for each in own)]:
            message = message.replace(f"{folder}/", "").replace(f"{folder}\\", "")
            message = message.replace(str(folder), name)
        return message
