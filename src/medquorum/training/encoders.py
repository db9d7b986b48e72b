"""Pretrained weights: from a file, the local cache or, once, the network."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from medquorum.base.errors import MedquorumError
from medquorum.base.progress import Progress

Weights = dict[str, torch.Tensor]

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Encoder:
    """A timm model, and the credit that its licence asks for."""

    name: str
    credit: str

    @property
    def url(self) -> str:
        return f"https://huggingface.co/timm/{self.name}/resolve/main/{_FILE}"

    def load(self, file: Path | None, progress: Progress) -> tuple[Weights, str]:
        """The weights and their SHA-256."""
        file = file or self._download(progress)
        try:
            data = file.read_bytes()
            return safetensors.torch.load(data), hashlib.sha256(data).hexdigest()
        except (OSError, SafetensorError) as error:
            raise self.unfit(file) from error

    def unfit(self, file: Path | None) -> MedquorumError:
        return MedquorumError(f"{file} is not the encoder {self.name}. Get it from {self.url}")

    def _download(self, progress: Progress) -> Path:
        import huggingface_hub as hub

        repository = f"timm/{self.name}"
        cached = hub.try_to_load_from_cache(repository, _FILE)
        if isinstance(cached, str):
            return Path(cached)
        progress.say(f"Downloading the encoder {self.name}, this once.")
        # It would log each retry before our one line.
        logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
        try:
            # Fails at once with no network, where the download would retry for half a minute.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILE), token=False, timeout=20)
            return Path(hub.hf_hub_download(repository, _FILE, token=False))
        except Exception as error:
            raise MedquorumError(
                f"Cannot download the pretrained encoder. With no network here, fetch {self.url} "
                "on another computer and pass it with --encoder FILE."
            ) from error
