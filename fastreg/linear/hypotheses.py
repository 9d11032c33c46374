"""A linear fit's F tests: of its terms, and against a smaller model."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import distributions
from ..display import Table
from ..distributions import per_freedom, ratio
from ..inputs.batch import Chunk, Part
from ..kernels import record
from ..results.comparison import lines_up_with
from ..results.estimates import Estimates, finite_or_zero, row_lengths, unpack, weighted_sums
from ..results.fit import Fit
from . import wald
from .exact_fits import replace_exact_f
from .solving import solve_chunk

if TYPE_CHECKING:
    from .result import LinearFit


def critical_values(result: "LinearFit", alpha: float = 0.05) -> Table:
    """What |t|, F and |r| must exceed to be significant at level `alpha`: `t`, `f` and `r`."""
    distributions.check_probability(alpha, "alpha")
    t, f = (
        distributions.t_quantile(1 - alpha, result._df_error),
        distributions.f_quantile(1 - alpha, result._df_model, result._df_error),
    )
    r = np.sqrt(result._df_model * f / (result._df_model * f + result._df_error))
    return Table(f"Critical values at level {alpha:g}", t=result._wrap(t), f=result._wrap(f), r=result._wrap(r)).about(
        result._layout
    )


def _term_columns(result: "LinearFit") -> list[list[int]]:
    return [[j + result._centred for j in columns] for columns in result._design.terms.values()]


def _effects(result: "LinearFit", fits: Any) -> np.ndarray:
    """Q'y, (fits, k)."""
    return (result._triangle(fits) @ result._coefficients(fits)[..., None])[..., 0]


def _sandwich_f(result: "LinearFit", restrictions: np.ndarray, count: np.ndarray, fits: Any) -> np.ndarray:
    """Wald's F, for `count` of the (fits or 1, m, k) `restrictions` on the effects; the others are zero."""
    assert result._sandwich is not None
    values = (restrictions @ _effects(result, fits)[..., None])[..., 0]
    spread = restrictions @ unpack(result._sandwich[:, fits], len(result.names)).mT
    f = np.where(
        count <= result._df_error[fits] if result._clusters is not None else True,
        wald.f_statistic(values, spread, count),
        np.nan,
    )
    # A coefficient that rests on a row of leverage 1 has no error, and so neither has a test of it.
    unknown = np.isnan(result._estimates.stderr.T[fits]) & ~np.isnan(result._estimates.params.T[fits])
    triangle = result._triangle(fits)
    involved = np.abs(restrictions @ triangle).sum(axis=1) > 1e-8 * np.abs(triangle).sum(axis=1)
    return np.where((unknown & involved).any(axis=1), np.nan, f)


def sequential_f(result: "LinearFit", terms: list[list[int]]) -> np.ndarray:
    """(fits, terms): under the sandwich, whether each adds anything to the columns before it."""
    k = len(result.names)

    def compute(fits: slice) -> np.ndarray:
        present = ~np.isnan(result._estimates.params.T[fits])
        tests = [_sandwich_f(result, np.eye(k)[None, own], present[:, own].sum(axis=1), fits) for own in terms if own]
        return np.array(tests).T if tests else np.full((len(present), len(terms)), np.nan)

    return result._collect(compute, 4 * k * k, len(terms))


def _f_beyond(result: "LinearFit", columns: np.ndarray, count: np.ndarray, fits: Any) -> np.ndarray:
    """Under the sandwich, whether the fit has more than some (fits, k, m) `columns`, given in its basis Q."""
    present = ~np.isnan(result._estimates.params.T[fits])
    columns = np.broadcast_to(columns, (len(present), *columns.shape[1:]))
    return _sandwich_f(result, wald.beyond(columns, present, count), count, fits)


def _partial_f(result: "LinearFit", df: np.ndarray) -> np.ndarray:
    """(fits, terms): under the sandwich, whether each adds its `df` dimensions to all the others."""

    def compute(fits: slice) -> np.ndarray:
        triangle, aliases = result._triangle(fits), result._estimates.inverse_and_aliases(fits)[1]
        columns = triangle if aliases is None else triangle + triangle @ aliases
        columns = result._predictors.of_params(columns, fits)
        others = [np.delete(columns, own, axis=2) for own in _term_columns(result)]
        tests = [_f_beyond(result, rest, np.nan_to_num(df[fits, term]), fits) for term, rest in enumerate(others)]
        return np.array(tests).T.reshape(df[fits].shape)

    return result._collect(compute, 8 * len(result.names) ** 2, df.shape[1])


def _f_table(
    result: "LinearFit", title: str, rows: list[str], df: np.ndarray, ss: np.ndarray, f: np.ndarray, **more: Any
) -> Table:
    f = replace_exact_f(result, f, np.where(df > 0, ss, np.nan))
    columns = {
        "df": np.where(df == df, df, 0).astype(np.intp),
        "ss": ss,
        **more,
        "f": f,
        "p": distributions.f_pvalue(f, df, result._df_error[:, None]),
    }
    return Table(title, rows, **{name: result._wrap(values, term=rows) for name, values in columns.items()}).about(
        result._layout
    )


def anova(result: "LinearFit") -> Table:
    """R's sequential analysis of variance: `df`, `ss`, `ms`, `f` and `p` for each term, then the residuals."""
    k, terms = len(result.names), _term_columns(result)
    membership = np.zeros((k, len(terms) + 1))
    for term, columns in enumerate(terms):
        membership[columns, term] = 1.0

    def share_out(fits: slice) -> np.ndarray:
        effects = _effects(result, fits)
        effects[:, : result._centred] = 0.0  # in no term, and its square may overflow
        return np.array([~np.isnan(result._estimates.params.T[fits]), np.square(effects)]).swapaxes(0, 1) @ membership

    df, ss = result._collect(share_out, k * k, 2, len(terms) + 1).swapaxes(0, 1)
    df[:, -1], ss[:, -1] = result._df, result._field(record.RSS)
    ms, f = per_freedom(ss, df), np.full(ss.shape, np.nan)
    f[:, :-1] = (
        ratio(ms[:, :-1], result._variance[:, None]) if result._sandwich is None else sequential_f(result, terms)
    )
    return _f_table(result, "Analysis of variance", [*result._design.terms, "Residuals"], df, ss, f, ms=ms)


def drop1(result: "LinearFit") -> Table:
    """The partial F test for dropping each term: `df`, `ss`, `rss` (without the term), `f` and `p`.

    A term under one of its interactions is NaN, since its test would depend on baselines and origins.
    For a rank-deficient fit it needs the data, and is NaN in a result that does not hold them.
    """
    k, terms, deficient = len(result.names), _term_columns(result), result._statuses == record.RANK_DEFICIENT
    prices = result._collect(partial(_price_terms, result), k * k, 2, len(terms))
    prices[deficient] = np.nan  # a dropped column may take the term's place, which only a refit shows
    if deficient.any() and result._holds_data:
        prices[deficient] = result._per_fit(partial(_refit_without_terms, result), 2, len(terms))[deficient]
    df, ss = prices.transpose(1, 0, 2)
    in_model = np.ones(df.shape, bool) if result._left_out is None else ~result._left_out[:, [own[0] for own in terms]]
    is_needed = in_model @ result._design.lower_terms()
    f = ratio(per_freedom(ss, df), result._variance[:, None]) if result._sandwich is None else _partial_f(result, df)
    ss, f = np.where(is_needed, np.nan, [ss, f])
    rss = ss + result._field(record.RSS)[:, None]
    return _f_table(result, "Dropping each term", list(result._design.terms), df, ss, f, rss=rss)


def _price_terms(result: "LinearFit", fits: Any) -> np.ndarray:
    """The degrees of freedom and the sum of squares of each term, in a fit of full rank."""
    inverse, coefficients, terms = result._params_inverse(fits), result._params[fits], _term_columns(result)
    norms = row_lengths(inverse)
    standardised = coefficients / norms
    squares = np.square(standardised[:, [columns[0] for columns in terms]])
    for term, columns in enumerate(terms):
        if len(columns) > 1:
            solver = np.linalg.pinv(finite_or_zero(inverse[:, columns] / norms[:, columns, None]))
            squares[:, term] = np.square(solver @ standardised[:, columns, None]).sum(axis=(1, 2))
    present = norms[:, [columns[0] for columns in terms]] > 0  # a refitted subset lacks some terms
    prices = np.empty((len(squares), 2, len(terms)))
    prices[:, 0], prices[:, 1] = present * np.array(list(map(len, terms))), np.where(present, squares, 0)
    return np.where(np.isnan(result._field(record.RSS)[fits, None, None]), np.nan, prices)


def _refit_without_terms(result: "LinearFit", part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
    prices, x = np.empty((part.count, 2, len(result._design.terms))), result._predictors.named_columns(chunk.x)
    for term, columns in enumerate(result._design.terms.values()):
        rest = Chunk((np.delete(x, columns, axis=2),), chunk.y, chunk.effective_weights())
        table = solve_chunk(rest, result._centred, Estimates.empty(part.count, len(result.names) - len(columns))).table
        prices[:, 0, term] = lost = result._field(record.RANK)[part.fits] - table[record.RANK]
        prices[:, 1, term] = np.where(
            lost > 0, table[record.RSS] - result._field(record.RSS)[part.fits], 0 * table[record.RSS]
        )
    return prices


def reproduces(result: "LinearFit", part: Part, chunk: Chunk, smaller: Fit) -> np.ndarray:
    design = result._predictors.fitted_columns(chunk.x, part.fits)
    design = design if result._left_out is None else design * ~result._left_out[part.fits, None, int(result._centred) :]
    found = solve_chunk(chunk._replace(x=(design,)), result._centred, Estimates.empty(part.count, len(result.names)))
    size = weighted_sums(np.square(chunk.y), chunk.effective_weights())
    return ~(found.table[record.RSS] > 1e-14 * found.table[record.TSS] + 1e-22 * size)


def could_hold(result: "LinearFit", smaller: Fit) -> bool:
    """Its columns must be among these, by name and by length."""
    if not isinstance(smaller, type(result)):
        return True
    if not set(smaller.names) <= set(result.names):
        return False
    some = slice(0, 100)
    own, theirs = (row_lengths(fit._triangle(some, of_params=True).mT) for fit in (result, smaller))
    agree = np.isclose(own[:, [result.names.index(name) for name in smaller.names]], theirs, 1e-5, 0).all(axis=1)
    both_ok = (result._statuses[some] == record.OK) & (smaller._statuses[some] == record.OK)
    return bool(agree[both_ok].any() or not both_ok.any())


def f_against(result: "LinearFit", smaller: Fit | None, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
    return replace_exact_f(result, _compute_f_against(result, smaller, f, extra), result._improvement(smaller)[0])


def _compute_f_against(result: "LinearFit", smaller: Fit | None, f: np.ndarray, extra: np.ndarray) -> np.ndarray:
    if result._sandwich is None or smaller is None:
        return f if result._sandwich is None else result._f
    if not isinstance(smaller, type(result)):
        raise ValueError("under a sandwich covariance, compare needs a smaller model that is linear too")
    is_lined_up = lines_up_with(result, smaller)  # or else it was found to be nested by its names

    def compute(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        root_weights = np.sqrt(chunk.effective_weights())[..., None]

        def weighted(fit: "LinearFit", x: Any) -> np.ndarray:
            columns = fit._with_ones(fit._predictors.fitted_columns(x, part.fits))
            return np.where(root_weights > 0, columns * root_weights, 0.0)

        own = weighted(result, chunk.x)
        if is_lined_up:
            theirs = weighted(smaller, smaller._require_batch().read(part).x)
        else:
            theirs = own[..., [result._position(name) for name in smaller.names]]
        theirs = theirs * ~np.isnan(smaller._estimates.params.T[part.fits, None])
        return _f_beyond(result, (own @ result._estimates.inverse(part.fits)).mT @ theirs, extra[part.fits], part.fits)

    return result._per_fit(compute)
