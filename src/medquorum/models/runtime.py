"""ONNX Runtime, set up to stay quiet and offline."""

import os
import sys
import warnings
from contextlib import redirect_stdout
from typing import Any

# Read once, on import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from medquorum.base.errors import explain
from medquorum.scans.grid import Array

onnxruntime.disable_telemetry_events()

VERSION: str = onnxruntime.__version__

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# TF32 would round off a CPU's answers, and timing the kernels would differ from run to run.
_EXACT = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


def _cuda_is_open() -> bool:
    """Whether onnxruntime-gpu is installed, and the GPUs are not hidden from this process."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and _CUDA in onnxruntime.get_available_providers()


if _cuda_is_open():
    # CUDA's libraries come with torch's packages, and torch is not imported to find them.
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()


class Graph:
    """One network. Several threads may call it at once. With `gpu`, it takes one if it can."""

    def __init__(self, data: bytes, threads: int, *, gpu: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Otherwise one member's idle threads spin on the cores that the next member needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The runtime's own format would get past the rules, which read the bytes as ONNX.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        self._session = (gpu and _on_gpu(data, options)) or onnxruntime.InferenceSession(
            data, options, [_CPU]
        )
        self._input = self._session.get_inputs()[0].name
        self._singly = self._session.get_inputs()[0].shape[:1] == [1]
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, batch: Array) -> dict[str, Array]:
        if self._singly:
            each = (self._session.run(None, {self._input: picture[None]}) for picture in batch)
            results = [np.concatenate(own) for own in zip(*each, strict=True)]
        else:
            results = self._session.run(None, {self._input: batch})
        return dict(zip(self._outputs, results, strict=True))


def _on_gpu(data: bytes, options: Any) -> Any:
    """A session on CUDA, if there can be one."""
    if not _cuda_is_open():
        return None
    try:
        # The runtime's own fallback prints to standard output, where --json is.
        return onnxruntime.InferenceSession(
            data, options, [(_CUDA, _EXACT), _CPU], enable_fallback=False
        )
    except Exception as error:
        warnings.warn(
            f"The GPU cannot be used, so the CPU is: {explain(error)[:200]}", stacklevel=1
        )
        return None
