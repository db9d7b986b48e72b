"""ONNX Runtime, set up to stay quiet and offline."""

import os

# Read once, on import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from medquorum.scans.grid import Array

onnxruntime.disable_telemetry_events()


class Graph:
    """One network. Several threads may call it at once."""

    def __init__(self, data: bytes, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Otherwise one member's idle threads spin on the cores that the next member needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The runtime's own format would get past the rules, which read the bytes as ONNX.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        self._session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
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
