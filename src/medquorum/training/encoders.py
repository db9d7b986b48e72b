"""Pretrained weights: from a file, the local cache or, once, the network."""

import hashlib
import io
import logging
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import timm
import torch
from safetensors import SafetensorError

from medquorum.base.errors import MedquorumError
from medquorum.base.progress import Progress

Weights = dict[str, torch.Tensor]
Built = TypeVar("Built")

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Encoder:
    """A timm model, and the credit that its licence asks for.

    A few, such as the original Xception, are not on the model hub but at an address `elsewhere`.
    """

    name: str
    credit: str
    elsewhere: str | None = None

    @classmethod
    def named(cls, name: str) -> "Encoder":
        """Any timm name, with or without its weights' tag."""
        try:
            config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:
            config = None
        on_hub = config and (config.hf_hub_id or "").startswith("timm/")
        if config is None or not (on_hub or config.url):
            raise MedquorumError(f"timm has no pretrained network {name!r}. Check the name.")
        full = str(config.hf_hub_id).removeprefix("timm/") if on_hub else name
        credit = f"Encoder: timm's {full}, {config.license or 'licence on its model page'}."
        return cls(full, credit, None if on_hub else str(config.url))

    def fitting(self, file: Path | None, build: Callable[[], Built]) -> Built:
        """Build a network from these weights, and blame the user's file if they do not fit."""
        try:
            return build()
        except (KeyError, RuntimeError) as error:
            if file:
                raise self.unfit(file) from error
            raise

    @property
    def url(self) -> str:
        return self.elsewhere or f"https://huggingface.co/timm/{self.name}/resolve/main/{_FILE}"

    def load(self, file: Path | None, progress: Progress) -> tuple[Weights, str]:
        """The weights and their SHA-256."""
        if self.elsewhere and not file:
            weights = self._fetched(progress)
            return weights, hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
        file = file or self._download(progress)
        try:
            data = file.read_bytes()
            return safetensors.torch.load(data), hashlib.sha256(data).hexdigest()
        except (OSError, SafetensorError) as error:
            raise self.unfit(file) from error

    def unfit(self, file: Path | None) -> MedquorumError:
        return MedquorumError(f"{file} is not the encoder {self.name}. Get it from {self.url}")

    def _fetched(self, progress: Progress) -> Weights:
        progress.say(f"Fetching the encoder {self.name}, unless torch has it already.")
        try:
            # It would announce the download amid the output of --json.
            with redirect_stdout(io.StringIO()):
                state = torch.hub.load_state_dict_from_url(
                    self.url, map_location="cpu", progress=False, weights_only=True
                )
            return {name: each.contiguous().clone() for name, each in state.items()}
        except Exception as error:
            raise MedquorumError(
                f"Cannot download the pretrained encoder. With no network here, fetch {self.url} "
                f"on another computer and put it in {Path(torch.hub.get_dir(), 'checkpoints')}."
            ) from error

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


def timm_network(name: str, weights: Weights | None, size: int) -> torch.nn.Module:
    """Without its classifier. Only transformers are built for one size."""
    sized: dict[str, Any] = (
        {"img_size": size} if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
    )
    overlay = {"state_dict": dict(weights), "custom_load": False} if weights else None
    return timm.create_model(
        name, bool(weights), pretrained_cfg_overlay=overlay, num_classes=0, **sized
    )
