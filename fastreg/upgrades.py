"""Brings what earlier releases stored up to the present format. Nothing else in the package knows an old one.

Format 1 (fastreg 0.1) was Python's default pickling: each class by its module, with its attributes or positions.
"""

import ast
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from . import models
from .kernels import record
from .linear.collinearity import Correlations
from .linear.predictors import Powers
from .linear.result import LinearFit
from .linear.sandwiches import sandwich_note
from .nonlinear.model import Model
from .results.estimates import Estimates
from .selection.candidates import KeepColumns
from .storage import FORMAT, Fields, require_known
from .stored_code import open_code, store_code
from .transforms import Straighten

_RECORD_1 = ("status", "n_obs", "rank", "rss", "tss", "log_weight", "explained_or_cost", "rough_or_n_iter", "attempt")
_ROWS_1: dict[str, dict[str, tuple[str, ...]]] = {
    "NonlinearFit": {"_robust": ("scale", "chosen", "variance", "dispersion")},
    "ShrunkFit": {"_table": ("setting", "rss", "gcv", "effective_df"), "_totals": ("n_obs", "tss")},
    **{
        kind: {"_totals": ("status", "n_obs", "tss", "log_weight", "noise")}
        for kind in ("BestSubsets", "ScoredSubsets", "StepwisePath")
    },
}


def upgrade(format: int, kind: str, fields: Any) -> Fields:
    require_known(format)
    for step in _STEPS[format - 1 : FORMAT - 1]:
        fields = step(kind, fields)
    return fields


def _from_format_1(kind: str, state: Any) -> Fields:
    fields = _formula_1(open_code((None, state))) if kind == "FormulaDesign" else dict(state)
    for name, rows in _ROWS_1.get(kind, {}).items():
        fields[name] = None if fields[name] is None else dict(zip(rows, fields[name], strict=True))
    if "_estimates" in fields:
        fields |= _fit_1(kind, fields)
    if "transforms" in fields:
        fields["transforms"] = tuple(transform.func(*transform.args) for transform in fields["transforms"])
    if kind == "RunningOLS" and fields["_factors"] is not None:
        table, columns = fields["_factors"], len(fields["_design"].columns) + fields["_intercept"] + 1
        origins, triangles = np.split(table[2:], [columns])
        fields["_factors"] = {"count": table[0], "log_weight": table[1], "origins": origins, "triangles": triangles}
    if fields.get("path_reason"):
        fields["_problem"] = fields["_problem"].untraced(fields["path_reason"])
    if kind == "ShrunkFit":
        del fields["_trace"]
        fields["_status_codes"] = fields.pop("_statuses")
    if "_monomials" in fields:
        own = (fields.pop(name) for name in ("_basis", "_monomials", "_variables"))
        fields["_predictors"] = Powers(len(fields["_design"].columns), fields["_centred"], *own)
    if kind.endswith("Batch"):
        fields["arguments"] = {"axis": fields["layout"].axis, "is_sigma": fields["is_sigma"]}
    if fields.get("_batch") is not None:
        _recall_arguments(fields)
    return fields


def _recall_arguments(fields: Fields) -> None:
    """What `with_data` needs to read a design again."""
    owner = fields.get("_candidates")
    design = getattr(owner, "design", fields.get("_design"))
    if design is not None and len(fields["_batch"].x[0].core_shape) == 2:
        intercept = owner.intercept if owner else fields.get("_centred", fields.get("_intercept"))
        fields["_batch"].arguments |= {"intercept": intercept, "design": getattr(design, "_whole", design)}


def _fit_1(kind: str, fields: Fields) -> Fields:
    table, inverses, inverse_of = fields["_estimates"]
    params, stderr = np.split(table[len(_RECORD_1) :], 2)
    named = dict(
        zip(_RECORD_1, table, strict=False), params=params, stderr=stderr, inverses=inverses, inverse_of=inverse_of
    )
    named["marks"] = np.zeros_like(params) if kind == "NonlinearFit" else params[:0]
    notes = [
        re.fullmatch(r"Standard errors are hetero.*\((HC\d)\);.*", note) or note for note in fields.get("_notes", ())
    ]
    changes = {
        "_estimates": Estimates._restored(named),
        "_notes": tuple(note if isinstance(note, str) else sandwich_note(note[1]) for note in notes),
    }
    return changes | ({"_knows_aliases": False} if kind == "LinearFit" else {})


def _formula_1(state: Fields) -> Fields:
    """It held formulaic's own description of the design."""
    from .inputs.formulas import FormulaDesign, coding, parsing

    spec = state["_spec"]
    factors = parsing.factors_of(parsing.plain_terms(spec.formula))
    old_states = {re.sub(r"\W|_", "", text): found for text, found in spec.transform_state.items() if found}
    memory, fitted_to_data = {}, []
    for factor in factors:
        for call in filter(lambda node: isinstance(node, ast.Call), ast.walk(parsing.syntax_of(factor))):
            if found := old_states.get(re.sub(r"\W|_", "", text := ast.unparse(call))):
                scaling = {
                    name: np.atleast_1d(found[name]) for name in ("center", "scale") if found.get(name) is not None
                }
                memory[text] = scaling if "ddof" in found and np.ndim(found["center"]) == 0 else {"states": [found]}
                fitted_to_data.append(factor.text)
    design = FormulaDesign(
        coding.recipes_of(spec),
        formula=state["formula"],
        _kinds=dict(factors),
        _levels={text: found["categories"] for text, (_, found) in spec.encoder_state.items() if "categories" in found},
        _memory=memory,
        _groups=1,
        _variables=list(state["_readings"]),
        _adopted=list(state["_readings"]),
        _crossing=[],
        _fitted_to_data=fitted_to_data,
    )
    context = ({"exp10": lambda x: np.power(x, 10)} if "exp10" in state["formula"] else {}) | state["context"]
    return design.__dict__ | {"terms": state["terms"], "context": store_code(context)}


def _rebuild_1(build: Callable[..., Any], arguments: bytes) -> Any:
    """A model, a problem or a caller. The library's own models were stored as bytecode; they become today's."""
    first, *others = open_code((None, arguments))
    function = first if callable(first) else first.function
    own = getattr(models, function.__name__, None) if getattr(function, "__module__", "") == models.__name__ else None
    if own is not None and build.__name__ == "Problem":
        others[1] = others[1] and own.start if _is_library_start(others[1]) else others[1]
    elif own is not None:
        first, others = own.function, [own.start if build is Model and _is_library_start(x) else x for x in others]
    return build(first, *others)


def _is_library_start(start: Any) -> bool:
    return getattr(start, "__module__", "") == models.__name__


def _from_format_2(kind: str, fields: Fields) -> Fields:
    """A restart was numbered after the three attempts from each start, of which a model may have given several."""
    if kind == "NonlinearFit" and fields.get("_sharing") is None and fields["_problem"].self_start is None:
        attempts, scheduled = fields["_estimates"].table[record.ATTEMPT], 3 * fields["_problem"].starts
        attempts[attempts >= scheduled] += record.FIRST_RESTART - scheduled
    return fields


_STEPS = (_from_format_1, _from_format_2)

# What format 1 asks for by names that are gone
FORMER_NAMES = {
    ("fastreg.linear.collinearity", "_Correlations"): Correlations,
    ("fastreg.linear.polynomial", "PolynomialFit"): LinearFit,
    ("fastreg.linear.shrinkage", "_ridge_path"): lambda: None,
    ("fastreg.nonlinear.model", "_rebuild"): _rebuild_1,
    ("fastreg.selection.candidates", "_take_columns"): KeepColumns,
    ("fastreg.transforms", "_straighten"): Straighten,
}
