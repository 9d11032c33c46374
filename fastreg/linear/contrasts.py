"""Linear combinations of a fit's parameters, and tests of them."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import distributions
from ..annotations import Floats
from ..display import Summary, format_value
from ..inputs import frames
from ..inputs.arrays import as_float64
from ..inputs.batch import fit_numbers
from ..inputs.labels import axis_labels
from ..kernels import record
from ..results import summaries
from ..results.base import Result, spread_grid
from ..results.estimates import row_lengths
from ..results.schema import Listed, output, result_class
from . import estimability, wald
from .exact_fits import replace_exact_tests, widen_intervals

if TYPE_CHECKING:
    from .result import LinearFit

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@result_class
class Contrast(Result):
    """What `contrast` returns. `names` are its rows, and each `value` is a left side, without constants."""

    _values: np.ndarray  # (fits, rows)
    _targets: np.ndarray
    _stderr: np.ndarray
    _f: np.ndarray
    _rank: int  # of the rows
    _df: np.ndarray
    _status_codes: np.ndarray
    _tvalues: np.ndarray | None = None  # None if it was stored without them
    _margins: np.ndarray | float = 0.0  # (fits, rows, 2): what rounding adds to the intervals of exact fits

    @property
    def _statuses(self) -> np.ndarray:
        return self._status_codes

    @output(np.float64, "term")
    def value(self) -> np.ndarray:
        """(*batch, rows); NaN where the data cannot estimate it."""
        return self._values

    @output(np.float64, "term")
    def stderr(self) -> np.ndarray:
        """Under the fit's own covariance."""
        return self._stderr

    @output(np.float64, "term")
    def tvalues(self) -> np.ndarray:
        """Each value less its right side, over its standard error."""
        t = self._tvalues
        return distributions.ratio(self._values - self._targets, self._stderr) if t is None else t

    @output(np.float64, "term")
    def pvalues(self) -> np.ndarray:
        """Two-sided tests that each value equals its right side."""
        return distributions.t_pvalue(self._flat("tvalues"), self._df[:, None])

    @output(np.float64, listed=Listed.DATASET)
    def fvalue(self) -> np.ndarray:
        """Wald's F for all the rows together. A row that the others imply does not count."""
        return self._f

    @output(np.float64, listed=Listed.DATASET)
    def f_pvalue(self) -> np.ndarray:
        """Its p-value."""
        return distributions.f_pvalue(self._f, self._rank, self._df)

    def _limits(self, level: float) -> np.ndarray:
        half = distributions.t_quantile(level, self._df)[:, None] * self._stderr
        return np.stack([self._values - half, self._values + half], axis=2) + self._margins

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals, (*batch, rows, 2)."""
        return self._present(self._limits(level), "term", "end")

    def to_frame(self, level: float = 0.95) -> Any:
        """A row for each fit and contrast, with the columns of `tidy`."""
        return summaries.tidy_frame(
            self, self._values, self._stderr, self._flat("pvalues"), self._limits(level), tvalues=self._flat("tvalues")
        )

    def summary(self) -> Summary:
        """The rows and their joint test; for a batch, the spread of the values."""
        if self._layout.shape:
            return Summary(
                f"Contrasts: {self._describe_batch()}", spread_grid(dict(zip(self.names, self._values.T, strict=True)))
            )
        columns = {
            "value": self._values,
            "std error": self._stderr,
            "t": self._flat("tvalues"),
            "p": self._flat("pvalues"),
        }
        f, p = format_value(self._f[0]), self._flat("f_pvalue")[0]
        test = f"F {f} on {self._rank} and {self._df[0]:.0f} degrees of freedom, p {p:.3g}"
        return Summary("Contrasts", {"": self.names, **{name: rows[0] for name, rows in columns.items()}}, test)

    def __repr__(self) -> str:
        return str(self.summary())


def _split_chain(row: str) -> str:
    """Write `a = b = 0` as `a = 0, b = 0`."""
    *sides, last = row.split("=")
    return ",".join(f"{side}={last}" for side in sides) or row


def _parse(texts: list[str], names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """By formulaic, once names such as a:b are plain and numbers such as 1e-3 are written out."""
    from formulaic.utils.constraints import LinearConstraints

    # Formulaic respaces what is in brackets, so there spaces are optional.
    known = "|".join(
        re.escape(name).replace(r"\ ", " *" if "(" in name else " ") for name in sorted(names, key=len, reverse=True)
    )
    places = {name: f"p{j}" for j, name in enumerate(names)}
    unspaced = {name.replace(" ", ""): name for name in names if "(" in name}

    def plain(found: re.Match[str]) -> str:
        if found["number"]:
            return np.format_float_positional(float(found[0]), trim="0")
        name = found["quoted"] or found[0]
        if (name := name if name in places else unspaced.get(name.replace(" ", ""), name)) not in places:
            raise ValueError(f"the contrast names {name!r}, but the parameters are {', '.join(names[:40])}")
        return places[name]

    pieces = rf"`(?P<quoted>[^`]+)`|(?<![\w.])(?:{known})(?![\w.\[(:])|(?P<number>{_NUMBER})|[^\W\d][^\s=,+*/-]*"
    text = re.sub(pieces, plain, ",".join(texts))
    text = re.sub(
        r"(?<=[*/+-])\s*-\s*([\w.]+)", r" (0 - \1)", re.sub(r"=\s*(?=[-+])", "= 0 ", text)
    )  # it joins operators
    try:
        found = LinearConstraints.from_spec(",".join(map(_split_chain, text.split(","))), list(places.values()))
    except Exception as error:
        raise ValueError(f"cannot read the contrast {', '.join(texts)!r}: {str(error).splitlines()[0]}") from None
    return np.array(found.constraint_matrix, float), np.array(found.constraint_values, float)


def _describe(row: np.ndarray, target: float, names: tuple[str, ...]) -> str:
    terms = [
        f"{'-' if w < 0 else '+'} {f'{abs(w):g}*' * (abs(w) != 1)}{name}"
        for w, name in zip(row.tolist(), names, strict=True)
        if w
    ]
    return f"{' '.join(terms).removeprefix('+ ')} = {target + 0:g}"


def _read(given: Any, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix, and the values that it is tested against."""
    import pandas

    if texts := frames.names_in(given):
        matrix, targets = _parse(texts, names)
    else:
        given = pandas.Series(given) if isinstance(given, Mapping) else given
        matrix, labels = (
            np.atleast_2d(as_float64(frames.as_array(given, "the contrast"))),
            (axis_labels(given) or [None])[-1],
        )
        if labels is not None and labels.inferred_type == "string":
            if unknown := [label for label in labels if label not in names]:
                raise ValueError(f"the contrast names {unknown[0]!r}, but the parameters are {', '.join(names[:40])}")
            matrix = matrix @ (np.array(labels, object)[:, None] == np.array(names, object))
        targets = np.zeros(len(matrix))
    if matrix.ndim != 2 or matrix.shape[1] != len(names) or not len(matrix):
        raise ValueError(
            f"a contrast needs a weight for each of the {len(names)} parameters, not the shape {matrix.shape}"
        )
    if not (np.isfinite(matrix).all() and matrix.any(axis=1).all()):
        raise ValueError("each row of a contrast must be finite, and have some weight that is not zero")
    return matrix, targets


def _unknown_rows(result: "LinearFit", matrix: np.ndarray, fits: slice) -> np.ndarray:
    """(fits, rows): those that the data cannot estimate."""
    lacks = np.isnan(result._params[fits]) @ (matrix != 0).T
    deficient = np.flatnonzero(result._statuses[fits] == record.RANK_DEFICIENT)
    if len(deficient) and result._knows_aliases and result._predictors.degree is None:
        own = fit_numbers(fits, result._layout.count)[deficient]
        found = estimability.breaks_dependency(
            matrix[None], *result._dependencies(own), result._field(record.N_OBS)[own]
        )
        lacks[deficient] = found if result._left_out is None else found | result._left_out[own] @ (matrix != 0).T
    return lacks


def contrast(result: "LinearFit", L: Any) -> Contrast:
    """Combinations of the parameters, and their tests, under the fit's own covariance.

    `L` is a vector, a matrix with a row for each, a dict by name, or text such as "a - b = 0" or a list of such.
    """
    (matrix, targets), k = _read(L, result.names), len(result.names)
    units = matrix / np.abs(matrix).max(axis=1, keepdims=True)
    rank = int(np.linalg.matrix_rank(units))
    if np.linalg.matrix_rank(np.column_stack([units, targets / np.abs(matrix).max(axis=1)]), rtol=1e-12) > rank:
        raise ValueError("the rows of the contrast contradict each other")

    def compute(fits: slice) -> np.ndarray:
        params = result._coefficients(fits) if result._predictors.degree is None else result._params[fits]
        values = np.where(_unknown_rows(result, matrix, fits), np.nan, np.nan_to_num(params) @ matrix.T)
        spread = result._params_spread(fits)
        is_unknown = np.isnan(spread).any(axis=2) @ (matrix != 0).T | np.isnan(values)
        spread = np.where(is_unknown[..., None], np.nan, matrix @ np.nan_to_num(spread))
        f = wald.f_statistic(values - targets, spread, np.full(len(values), rank))
        return np.column_stack([values, row_lengths(spread), f])

    found, rows = result._collect(compute, 4 * k * (k + len(matrix)), 2 * len(matrix) + 1), len(matrix)
    f = found[:, -1] if result._clusters is None else np.where(rank <= result._df_error, found[:, -1], np.nan)
    gaps = found[:, :rows] - targets

    def compute_unit_errors(fits: np.ndarray) -> np.ndarray:
        return row_lengths(matrix @ result._params_inverse(fits))

    def compute_joint_effect(fits: np.ndarray) -> np.ndarray:
        return np.sqrt(wald.f_statistic(gaps[fits], matrix @ result._params_inverse(fits), np.full(len(fits), rank)))

    t = distributions.ratio(gaps, found[:, rows:-1])
    return Contrast(
        names=tuple(
            frames.distinct(_describe(*row, result.names) for row in zip(matrix, targets.tolist(), strict=True))
        ),
        _layout=result._layout,
        _batch=None,
        _values=found[:, :rows],
        _targets=targets,
        _stderr=found[:, rows:-1],
        _f=replace_exact_tests(result, f, compute_joint_effect),
        _tvalues=replace_exact_tests(result, t, lambda fits: gaps[fits] / compute_unit_errors(fits)),
        _margins=widen_intervals(result, np.zeros((*t.shape, 2)), compute_unit_errors),
        _rank=rank,
        _df=result._df_error,
        _status_codes=result._statuses.astype(np.int8),
    )
