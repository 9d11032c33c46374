"""From the values of the factors to the columns of a design. formulaic decides how each term is coded."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas
from formulaic.materializers.types import FactorValues
from formulaic.parser import types as parsed
from formulaic.transforms import C

from ...runner import require_memory
from .parsing import Terms

# How a term is made, as plain data that can be stored: {"name", "factors", "columns", "products"}. Each product is
# {"scale", "parts"}, and each part {"factor", "reduced", "coding"}; a coding has a row for each level.
Recipe = dict[str, Any]


class Evaluated(NamedTuple):
    """A factor's values: numbers as (fields, n), or the code of each row's label, which is -1 for a gap."""

    values: np.ndarray
    invalid: np.ndarray | None = None  # rows whose value, though missing, is no gap
    fields: Sequence[Any] | None = None  # the names of several numbers
    levels: Sequence[Any] | None = None
    options: Mapping[str, Any] = {}  # "contrasts" and "spans_intercept"

    @property
    def width(self) -> int:
        return len(self.values) if self.levels is None else len(self.levels)

    def gaps(self) -> np.ndarray:
        missing = np.isnan(self.values).any(axis=0) if self.levels is None else self.values < 0
        return missing if self.invalid is None else missing & ~self.invalid

    def stand_in(self) -> Any:
        """A factor of no rows that formulaic codes as it would this one."""
        if self.levels is not None:
            return C(
                pandas.Categorical([], categories=pandas.Index(self.levels, dtype=object, tupleize_cols=False)),
                **self.options,
            )
        if self.fields is None:
            return np.empty(0)
        fields = {field: np.empty(0) for field in self.fields}
        return FactorValues(fields, kind="numerical", drop_field=self.fields[0], **self.options)


def _refuse_if_too_wide(terms: Terms, factors: Mapping[str, Evaluated], n: int) -> None:
    widths = [math.prod(factors[factor.text].width for factor in term if factor.kind != "literal") for term in terms]
    if sum(widths) > 100:
        widest = ":".join(factor.text for factor in terms[int(np.argmax(widths))])
        require_memory((n + 4 * sum(widths)) * sum(widths), f"the {max(widths):,} levels or columns of {widest!r}")


def plan(terms: Terms, factors: Mapping[str, Evaluated], n: int) -> list[Recipe]:
    """The recipe of each term, the intercept included."""
    _refuse_if_too_wide(terms, factors, n)
    looked_up = [
        parsed.Term(
            [parsed.Factor(text, eval_method="literal" if kind == "literal" else "lookup") for text, kind in term]
        )
        for term in terms
    ]
    stand_ins = {text: factor.stand_in() for text, factor in factors.items()}
    formula = formulaic.SimpleFormula(looked_up, _ordering="none")
    matrix = formula.get_model_matrix(pandas.DataFrame(), context=stand_ins, output="numpy", na_action="ignore")
    return recipes_of(matrix.model_spec)


def recipes_of(spec: Any) -> list[Recipe]:
    def part(scoped: Any) -> dict[str, Any]:
        state, coding = spec.encoder_state.get(scoped.factor.expr, (None, {}))[1], None
        if "contrasts" in state:
            is_empty = len(state["categories"]) <= scoped.reduced
            matrix = (
                np.zeros((len(state["categories"]), 0))
                if is_empty
                else state["contrasts"].get_coding_matrix(scoped.reduced)
            )
            places = np.asarray(matrix).nonzero()
            coding = {"shape": matrix.shape, "places": places, "values": np.asarray(matrix, float)[places]}
        return {"factor": scoped.factor.expr, "reduced": scoped.reduced, "coding": coding}

    return [
        {
            "name": str(term),
            "factors": [factor.expr for factor in term.factors if factor.eval_method.value != "literal"],
            "columns": list(columns),
            "products": [{"scale": s.scale, "parts": list(map(part, s.factors))} for s in scoped_terms],
        }
        for term, scoped_terms, columns in spec.structure
    ]


def _columns_of_part(part: Mapping[str, Any], factor: Evaluated) -> np.ndarray:
    if part["coding"] is None:
        return factor.values[int(part["reduced"]) :]
    levels, columns = part["coding"]["shape"]
    table = np.zeros((columns, levels + 1))
    table.T[part["coding"]["places"]], table[:, -1] = part["coding"]["values"], np.nan
    return table.take(factor.values, axis=1, mode="wrap")


@np.errstate(all="ignore")
def build(recipes: Iterable[Recipe], factors: Mapping[str, Evaluated], n: int, invalid: float) -> np.ndarray:
    """The (columns, n) values of some terms, with NaN for a gap and `invalid` for any other NaN."""
    blocks = [np.empty((0, n))]
    for recipe in recipes:
        used = [factors[text] for text in recipe["factors"]]
        for product in recipe["products"]:
            block = np.ones((1, n)) if not product["parts"] else None
            for part in product["parts"]:  # the first factor varies fastest
                columns = _columns_of_part(part, factors[part["factor"]])
                block = columns if block is None else (columns[:, None] * block).reshape(len(columns) * len(block), n)
            block = block if product["scale"] == 1 else block * product["scale"]
            if len(used) > 1 or any(factor.invalid is not None for factor in used):
                gaps = np.logical_or.reduce([factor.gaps() for factor in used])
                block = np.where(np.isnan(block) & ~gaps, invalid, block)  # type: ignore[arg-type]
            blocks.append(block)  # type: ignore[arg-type]
    return np.concatenate(blocks)
