"""Where training runs, and in which number format."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import cores, reuse_freed_memory


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool
    threads: int

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext()


def choose_hardware(device: str | None) -> Hardware:
    present = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()
    device = device or next(iter(present), "cpu")
    if device not in (*present, "cpu"):
        raise MedquorumError(f"This computer has no device {device!r}. Use --device cpu.")
    # Emulated bfloat16 is far slower than float32, so only the real instructions count.
    if device == "cuda":
        bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        bfloat16 = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return Hardware(torch.device(device), bfloat16, min(torch.get_num_threads(), cores()))


@contextmanager
def tuned(hardware: Hardware, seed: int) -> Iterator[None]:
    """Seed and tune torch for a run, and give the caller's own settings back afterwards."""
    threads = torch.get_num_threads()
    reuse_freed_memory()
    torch.set_num_threads(hardware.threads)
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
