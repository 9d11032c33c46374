"""The rows of a design as one variable moves and the others are fixed, for `calibrate` and `control`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..inputs import frames
from ..inputs.batch import Chunk, Points, fit_numbers
from ..inputs.dates import as_times
from ..results import calibration
from ..results.calibration import Path
from ..results.prediction import each_fit

if TYPE_CHECKING:
    from .result import LinearFit


def convert_dates(result: "LinearFit", within: Any, fixed: Mapping[str, Any] | None) -> tuple[Any, dict[str, Any]]:
    """Return `within` and `fixed` with each date as a number of the fit's time unit, from each fit's origin."""
    clock = result._clock

    def convert_date(value: Any) -> Any:
        if clock is None or (times := as_times(value)) is None:
            return value
        numbers = clock.numbers(times, np.arange(result._layout.count) if clock.is_grouped else None)
        return numbers.item() if numbers.size == 1 else numbers

    ends = None if within is None else tuple(map(convert_date, within))
    return ends, {name: convert_date(value) for name, value in (fixed or {}).items()}


def find_free_variable(result: "LinearFit", fixed: Mapping[str, Any]) -> tuple[str, bool]:
    """Return the variable that `fixed` leaves free, and whether it is a column, beside columns that are all fixed."""
    design = result._design
    variables = getattr(design, "_variables", [])
    if unknown := [name for name in fixed if name not in design.columns and name not in variables]:
        known = ", ".join(dict.fromkeys([*variables, *design.columns]))
        raise ValueError(f"at= names {unknown[0]!r}, but the variables and columns are {known}")
    columns = [name for name in design.columns if name not in fixed]
    if len(columns) == 1 and (not variables or columns[0] in variables):
        return columns[0], True
    free = [name for name in design.get_variables(columns) if name not in fixed] if variables else columns  # type: ignore[attr-defined]
    if len(free) != 1:
        raise ValueError(f"this solves for one variable; hold the others with at={{name: value}}. Free now: {free}")
    return free[0], False


def _read_fixed_variable(result: "LinearFit", value: Any, name: str) -> np.ndarray:
    """Return a value for each fit. A label is the same for all."""
    if np.ndim(value) == 0 and np.asarray(value).dtype.kind != "f":
        return np.full(result._layout.count, value)
    return each_fit(result, value, name)


def make_path(result: "LinearFit", within: Any, fixed: Mapping[str, Any]) -> Path:
    if result._predictors.degree is not None:
        if fixed:
            raise TypeError("a polynomial has one variable, so it takes no at=")
        return calibration.make_path(result, within)
    design: Any = result._design
    free, is_column = find_free_variable(result, fixed)
    fixed_columns = {j: each_fit(result, fixed[name], name) for j, name in enumerate(design.columns) if name in fixed}
    moving = [j for j in range(len(design.columns)) if j not in fixed_columns]
    variables = {} if is_column else {name: _read_fixed_variable(result, value, name) for name, value in fixed.items()}

    def encode_rows(x: np.ndarray, fits: Any) -> Points:
        rows = np.empty((x.size, len(design.columns)))
        fit_of_row = fit_numbers(fits, result._layout.count).repeat(x.shape[1])
        for j, values in fixed_columns.items():
            rows[:, j] = values[fit_of_row]
        if is_column:
            rows[:, moving] = x.reshape(-1, 1)
        else:
            table = {name: values[fit_of_row] for name, values in variables.items()} | {free: x.ravel()}
            rows[:, moving] = design.encode_by_group(frames.as_frame(table), moving, fit_of_row)
        return (rows.reshape(*x.shape, -1),)

    def get_column(chunk: Chunk) -> np.ndarray:
        return chunk.x[0][..., moving[0]]

    if within is not None:
        return Path(encode_rows, *calibration.read_within(result, within), is_extended=False)
    if is_column:
        return Path(encode_rows, *calibration.measure_range(result, get_column), is_extended=True)
    low, high = (np.broadcast_to(end, result._layout.count) for end in design.get_range(free))
    return Path(encode_rows, low, high, is_extended=True)
