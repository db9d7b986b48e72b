"""A run's state on disk, so that the same command can pick up where it was stopped."""

import io
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch

from medquorum.base.files import write_bytes
from medquorum.base.home import home

_EVERY_SECONDS = 10


@dataclass
class Position:
    """How far a run has come. `seconds` counts the commands that were stopped before this one."""

    step: int = 0
    fraction: float = 0.0
    seconds: float = 0.0
    curves: list[dict[str, float]] = field(default_factory=list)
    recent: list[tuple[float, float]] = field(default_factory=list)


class Checkpoint:
    def __init__(self, run: str, started: float) -> None:
        self.file: Path = home() / "runs" / f"{run}.pt"
        self._started = started
        self._due = time.monotonic() + _EVERY_SECONDS

    def restore(self, network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> Position:
        if not self.file.exists():
            return Position()
        state = torch.load(self.file, map_location="cpu", weights_only=True)
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        return Position(**state["position"])

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(
        self, network: torch.nn.Module, optimiser: torch.optim.Optimizer, at: Position
    ) -> None:
        began = time.monotonic()
        state = {
            "network": network.state_dict(),
            "optimiser": optimiser.state_dict(),
            "position": vars(at) | {"seconds": at.seconds + began - self._started},
        }
        # Through memory, because torch reports a full disk as an error that does not say so.
        stream = io.BytesIO()
        torch.save(state, stream)
        write_bytes(self.file, stream.getvalue(), private=True)
        # Saving takes at most a hundredth of the run.
        now = time.monotonic()
        self._due = now + max(_EVERY_SECONDS, 100 * (now - began))

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
