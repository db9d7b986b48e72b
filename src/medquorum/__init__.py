"""Train on your own medical images, share one signed model file, and vote as a panel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medquorum.base.errors import MedquorumError as MedquorumError
    from medquorum.base.errors import RefusedModelError as RefusedModelError
    from medquorum.base.progress import Progress as Progress
    from medquorum.models.keys import distrust as distrust
    from medquorum.models.keys import own_key as own_key
    from medquorum.models.keys import trust as trust
    from medquorum.models.keys import trusted as trusted
    from medquorum.models.model import describe as describe
    from medquorum.panels.folder import panel_add as panel_add
    from medquorum.panels.folder import panel_list as panel_list
    from medquorum.panels.folder import panel_remove as panel_remove
    from medquorum.panels.panel import Panel as Panel
    from medquorum.panels.panel import load as load
    from medquorum.panels.result import Result as Result
    from medquorum.panels.verdict import Verdict as Verdict
    from medquorum.scans.finding import read as read
    from medquorum.scans.scan import Mask as Mask
    from medquorum.scans.scan import Scan as Scan
    from medquorum.workflows.audit import audit as audit
    from medquorum.workflows.compare import compare as compare
    from medquorum.workflows.demo import demo as demo
    from medquorum.workflows.evaluate import evaluate as evaluate
    from medquorum.workflows.fit import panel_fit as panel_fit
    from medquorum.workflows.importing import import_model as import_model
    from medquorum.workflows.inspect import inspect as inspect
    from medquorum.workflows.merge import merge as merge
    from medquorum.workflows.predict import predict as predict
    from medquorum.workflows.report import report as report
    from medquorum.workflows.train import train as train

# Imported on first use, so that predicting never pays for torch.
_MODULES = {
    "base.errors": ["MedquorumError", "RefusedModelError"],
    "base.progress": ["Progress"],
    "models.keys": ["distrust", "own_key", "trust", "trusted"],
    "models.model": ["describe"],
    "panels.folder": ["panel_add", "panel_list", "panel_remove"],
    "panels.panel": ["Panel", "load"],
    "panels.result": ["Result"],
    "panels.verdict": ["Verdict"],
    "scans.finding": ["read"],
    "scans.scan": ["Mask", "Scan"],
    "workflows.audit": ["audit"],
    "workflows.compare": ["compare"],
    "workflows.demo": ["demo"],
    "workflows.evaluate": ["evaluate"],
    "workflows.fit": ["panel_fit"],
    "workflows.importing": ["import_model"],
    "workflows.inspect": ["inspect"],
    "workflows.merge": ["merge"],
    "workflows.predict": ["predict"],
    "workflows.report": ["report"],
    "workflows.train": ["train"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
