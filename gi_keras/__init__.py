"""Instance-wise feature grouping (gI; Masoomi et al., NeurIPS 2020) for Keras 3."""

import importlib
from typing import TYPE_CHECKING

from gi_keras.explanation.explainer import explain
from gi_keras.explanation.result import Explanation
from gi_keras.io.exporting import export
from gi_keras.io.loading import load_model
from gi_keras.layers.bottleneck import GroupBottleneck
from gi_keras.layers.decoder import GroupDecoder
from gi_keras.layers.encoder import GroupEncoder
from gi_keras.layers.selector import GroupSelector
from gi_keras.model import GIModel

if TYPE_CHECKING:
    from gi_keras import plot
    from gi_keras.estimators import GIClassifier, GIRegressor
    from gi_keras.evaluation.auditing import Audit, audit
    from gi_keras.evaluation.num_groups import Suggestion, suggest_num_groups
    from gi_keras.evaluation.resampling import Stability, stability

__all__ = [
    "Audit",
    "Explanation",
    "GIClassifier",
    "GIModel",
    "GIRegressor",
    "GroupBottleneck",
    "GroupDecoder",
    "GroupEncoder",
    "GroupSelector",
    "Stability",
    "Suggestion",
    "audit",
    "explain",
    "export",
    "load_model",
    "plot",
    "stability",
    "suggest_num_groups",
]

# These need scikit-learn or matplotlib, so their modules are imported on first use.
_LAZY_MODULES = {
    "Audit": "evaluation.auditing",
    "audit": "evaluation.auditing",
    "GIClassifier": "estimators",
    "GIRegressor": "estimators",
    "Suggestion": "evaluation.num_groups",
    "suggest_num_groups": "evaluation.num_groups",
    "Stability": "evaluation.resampling",
    "stability": "evaluation.resampling",
    "plot": "plot",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}")
    return module if name == "plot" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
