"""Where training runs, and in which number format."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import cores, reuse_freed_memory


@dataclass(frozen=True)
class Hardware:
    """Weights are float32 whatever `numbers` the layers compute in."""

    device: torch.device
    numbers: torch.dtype
    threads: int

    @property
    def precision(self) -> str:
        return str(self.numbers).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[object]:
        mixed = self.numbers != torch.float32
        return torch.autocast(self.device.type, self.numbers) if mixed else nullcontext()

    def scaler(self) -> torch.GradScaler:
        """Only float16 needs the loss scaled up, lest small gradients vanish."""
        return torch.GradScaler(self.device.type, enabled=self.numbers == torch.float16)


def choose_hardware(device: str | None) -> Hardware:
    present = ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()
    device = device or next(iter(present), "cpu")
    if device not in (*present, "cpu"):
        raise MedquorumError(f"This computer has no device {device!r}. Use --device cpu.")
    return Hardware(torch.device(device), _fastest(device), min(torch.get_num_threads(), cores()))


def _fastest(device: str) -> torch.dtype:
    """An emulated format is far slower than float32, so only the real instructions count."""
    if device == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        # Tensor cores came with version 7.
        return torch.float16 if torch.cuda.get_device_capability()[0] >= 7 else torch.float32
    real = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if real else torch.float32


@contextmanager
def tuned(hardware: Hardware, seed: int) -> Iterator[None]:
    """Seed and tune torch for a run, and give the caller's own settings back afterwards."""
    threads = torch.get_num_threads()
    gpus = [torch.cuda.current_device()] if hardware.device.type == "cuda" else []
    reuse_freed_memory()
    torch.set_num_threads(hardware.threads)
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
