from . import kernels, models
from .linear.collinearity import partial_corr, vif
from .linear.contrasts import Contrast
from .linear.ordinary import ols
from .linear.polynomial import polyfit
from .linear.result import LinearFit
from .linear.rolling import rolling_ols
from .linear.running import RunningOLS
from .linear.scaling import standardize
from .linear.shrinkage import pcr, ridge
from .linear.shrunk import ShrunkFit
from .nonlinear.fitting import fit
from .nonlinear.inference.derived import Derived
from .nonlinear.model import Model
from .nonlinear.result import NonlinearFit
from .selection.exact import best_subsets
from .selection.path import StepwisePath
from .selection.resampling import bootstrap_inclusion, cross_validate_size
from .selection.scoring import ScoredSubsets, score_subsets
from .selection.simulation import recovery, simulate_design
from .selection.stepping import stepwise
from .selection.table import BestSubsets
from .status import FitWarning, Status
from .transforms import LinearizedFit, linearized, rank_forms

__all__ = [
    "BestSubsets",
    "Contrast",
    "Derived",
    "FitWarning",
    "LinearFit",
    "LinearizedFit",
    "Model",
    "NonlinearFit",
    "RunningOLS",
    "ScoredSubsets",
    "ShrunkFit",
    "Status",
    "StepwisePath",
    "best_subsets",
    "bootstrap_inclusion",
    "cross_validate_size",
    "fit",
    "kernels",
    "linearized",
    "models",
    "ols",
    "partial_corr",
    "pcr",
    "polyfit",
    "rank_forms",
    "recovery",
    "ridge",
    "rolling_ols",
    "score_subsets",
    "simulate_design",
    "standardize",
    "stepwise",
    "vif",
]
