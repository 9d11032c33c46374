"""Checks what a call says about the parameters, and attaches it to the batch."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..inputs.arrays import all_at_most, all_below, any_less, as_numbers, is_chunked
from ..inputs.batch import Batch, Chunk, Part, Source
from ..inputs.free_form import OWN
from ..inputs.labelled import is_labelled
from ..inputs.labels import axis_labels
from ..inputs.per_fit import read_per_fit
from ..inputs.variables import CurveData
from ..kernels.marquardt.state import MAX_PARAMETERS
from ..snapshots import take_snapshot
from ..storage import Fields, stored_as
from .calling import Caller
from .model import Function, Model, freeze, read_signature, thaw
from .settings import ROBUST
from .solvers.curves import Curves, stack_rows
from .starts import without_spikes

# Keys of `Batch.extras`: ("start", number), for all the parameters, or with a name as well; (LOW, name),
# (HIGH, name) and (FIXED, name); and LOSS_SCALE
START, LOW, HIGH, FIXED, LOSS_SCALE = "start", "low", "high", "fixed", "loss_scale"
_LOW_COUNT = 5.0  # a point, on average


class Problem(NamedTuple):
    """All but the data and the values per fit."""

    caller: Caller
    starts: int  # how many the user gave
    self_start: Function | None  # if it is needed
    bounded: bool
    stored_code: Fields | None = None  # as it was opened, which may be more than this Python could use

    def __reduce__(self) -> tuple[Any, ...]:
        """A model of the library is stored by name."""
        function, names, free, packing = self.caller.function, self.caller.names, self.caller.free, self.caller.packing
        fields = {
            "refusal": self.caller.refusal,
            "names": names,
            "free": free,
            "packing": packing,
            "form": self.caller.form,
            "shared": self.caller.shared,
            "starts": self.starts,
            "bounded": self.bounded,
        }
        return stored_as(self, fields | {"code": self.stored_code or freeze(function, self.self_start)})

    @classmethod
    def _restored(cls, fields: Fields) -> "Problem":
        function, self_start = thaw(fields["code"])
        caller = Caller(function, **{name: fields[name] for name in Caller._fields[1:]})
        return cls(caller, fields["starts"], self_start, fields["bounded"], fields["code"])

    def take_snapshot(self) -> "Problem":
        """Return the problem with its model as it is now, for whatever calls it later."""
        function, start = take_snapshot(self.caller.function), self.self_start and take_snapshot(self.self_start)
        return Problem(Caller(function, *self.caller[1:]), self.starts, start, *self[3:])

    def untraced(self, reason: str) -> "Problem":
        return self._replace(caller=self.caller._replace(refusal=reason))

    def held(self, extras: Mapping[Any, Source], fits: Any) -> list[np.ndarray]:
        names, free = self.caller.names, self.caller.free
        if len(free) == len(names) and self.caller.form is None:
            return []
        own = sorted(key for key in extras if key[0] == OWN)
        return [
            extras[key].take(fits) for key in [(FIXED, name) for j, name in enumerate(names) if j not in free] + own
        ]

    def _bounds(self, extras: Mapping[Any, Source], fits: Any) -> np.ndarray:
        rows = []
        for side, unbounded in ((LOW, -np.inf), (HIGH, np.inf)):
            keys = [(side, self.caller.names[j]) for j in self.caller.free]
            rows += [extras[key].take(fits) if key in extras else unbounded for key in keys]
        return stack_rows(rows)

    def curves(self, extras: Mapping[Any, Source], part: Part, chunk: Chunk) -> Curves:
        fits = part.fits
        bounds = self._bounds(extras, fits) if self.bounded else None
        found = [{}] if self.self_start is None else self._find_starts(chunk, part.count, bounds)
        starts = [self._start(extras, number, fits, fallback) for number in range(self.starts) for fallback in found]
        scale = extras[LOSS_SCALE].take(fits) if LOSS_SCALE in extras else None
        return Curves(self.caller, chunk, part.count, self.held(extras, fits), starts, bounds, scale)

    def _start(self, extras: Mapping[Any, Source], number: int, fits: Any, fallback: Mapping[str, Any]) -> np.ndarray:
        names, free = self.caller.names, self.caller.free
        if (START, number) in extras:
            table = extras[START, number].take(fits).T
            if len(table) == len(free):
                return table[np.argsort(np.argsort(free))] if self.caller.shared else table
            return stack_rows([table[j] for j in free])
        keys = [(START, number, names[j]) for j in free]
        return stack_rows([extras[key].take(fits) if key in extras else fallback[key[2]] for key in keys])

    def lifted_starts(self, curves: Curves) -> list[np.ndarray]:
        """The model's own starts for counts that were raised, which keeps its curve above zero."""
        y = curves.chunk.y
        highest = np.maximum(np.fmax.reduce(y, axis=1, keepdims=True, initial=0), 1)
        return [start for lift in (0.02, 0.2, 2) for start in self._starts_for(y + lift * highest, curves)]

    def smoothed_starts(self, curves: Curves) -> list[np.ndarray]:
        """Further starts for low counts, where least squares is drawn to single high ones. NaN for the other fits."""
        from scipy.ndimage import uniform_filter1d

        y = curves.chunk.y
        counts, used = np.nan_to_num(y, posinf=0.0), np.isfinite(y) * 1.0
        is_low = counts.sum(axis=1) < _LOW_COUNT * used.sum(axis=1)
        if not is_low.any():
            return []
        sums, shares = (uniform_filter1d(values, 7, mode="nearest") for values in (counts, used))
        return self._starts_for(sums / shares + 0.1 * counts.mean(axis=1, keepdims=True) + 0 * y, curves, is_low)

    def despiked_starts(self, curves: Curves) -> list[np.ndarray]:
        """Return the starts for a robust loss, which ignore the gross outliers.

        They replace the ordinary ones: under Huber's loss, a peak on a huge spike has the lower cost.
        """
        y = without_spikes(curves.chunk.x, curves.chunk.y)
        has_spikes = (np.abs(y - curves.chunk.y) > 0).any(axis=1)
        if not has_spikes.any():
            return list(curves.starts)
        despiked = self._starts_for(y, curves)
        pairs = zip_longest(despiked, curves.starts, fillvalue=np.nan)
        return [np.where(has_spikes, first, second) for first, second in pairs]

    def _starts_for(self, y: np.ndarray, curves: Curves, is_wanted: Any = True) -> list[np.ndarray]:
        names = [self.caller.names[j] for j in self.caller.free]
        candidates = self._find_starts(curves.chunk._replace(y=y), curves.fits, curves.bounds)
        return [np.where(is_wanted, [found[name] for name in names], np.nan) for found in candidates]

    def _find_starts(self, chunk: Chunk, count: int, bounds: np.ndarray | None) -> list[dict[str, np.ndarray]]:
        """One dict for each candidate."""
        assert self.self_start is not None
        names, y = self.caller.names, np.array(np.broadcast_to(chunk.y, (count, chunk.y.shape[1])))
        x = tuple(np.where(np.isfinite(values), values, np.nan) for values in chunk.x)
        if chunk.weights.size or any(np.isnan(values).any() for values in x) or np.isinf(y).any():
            y[np.broadcast_to(~(chunk.effective_weights() > 0), y.shape) | np.isinf(y)] = np.nan
        x = tuple(values[:1] if (values == values[:1]).all() else values for values in x)
        found = self.self_start(x[0] if self.caller.packing == "alone" else x, y)
        values: list[Any] = [found.get(name) for name in names] if isinstance(found, Mapping) else list(found)
        shapes = [np.shape(value) for value in values]
        if (
            len(values) != len(names)
            or any(v is None for v in values)
            or any(len(s) > 2 or s[-1:] not in ((), (1,), (count,)) for s in shapes)
        ):
            raise ValueError(
                f"the start function must give {', '.join(names)}, each a number or of shape ({count},); "
                f"it gave shapes {shapes}"
            )
        candidates = np.array(np.broadcast_arrays(np.zeros((1, count)), *values)[1:], float)
        if bounds is not None:
            free = list(self.caller.free)
            candidates[free] = _moved_inside(candidates[free], *np.split(np.asarray(bounds)[:, None], 2))
        return [dict(zip(names, candidate, strict=True)) for candidate in candidates.swapaxes(0, 1)]


def _moved_inside(start: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A start beyond a bound is reflected in it, but not far. On the bound itself a model is often undefined."""
    edge = np.clip(start, low, high)
    reach = np.minimum((high - low) / 2, np.where(edge == 0, np.inf, np.abs(edge) / 2))
    return np.where(start == edge, start, edge + np.clip(edge - start, -reach, reach))


def _read_own(value: Any, name: str, batch: Batch) -> Source:
    """A copy of a value for each fit: the result reads it later, when the user's array may hold something else."""
    source = read_per_fit(value, name, batch.layout)
    if isinstance(value, float | int) or source.is_chunked:
        return source
    return Source(source.original.copy(), batch.layout.shape, 0)


def _parameter_names(function: Function, starts: list[Any], fixed: Mapping[str, Any]) -> tuple[str, ...]:
    signature, first = read_signature(function), starts[0]
    if first is None and signature.rest:
        first = starts[-1]
    if first is None:
        return signature.names
    if type(first) is not Source:
        return signature.covering(dict.fromkeys([*first, *fixed]))
    count = first.core_shape[0]
    if fixed and count + len(fixed) == len(signature.names) and count < len(signature.covering(fixed)):
        return signature.names  # p0 has only the free parameters
    if fixed and count >= len(signature.names) - len(signature.defaults):
        count = max(count, len(signature.covering(fixed.keys() & set(signature.names))))
    return signature.take(count)


def _check_names(given: Any, argument: str, names: tuple[str, ...]) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict by parameter name, not a {type(given).__name__}")
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"{argument} names {unknown[0]!r}, but the model's parameters are {', '.join(names)}")


def _bounds_by_name(bounds: Any, names: tuple[str, ...]) -> Mapping[str, Any]:
    if (
        isinstance(bounds, tuple | list)
        and len(bounds) == 2
        and all(np.shape(side) in ((), (len(names),)) for side in bounds)
    ):
        lows, highs = (np.broadcast_to(side, len(names)) for side in bounds)  # as curve_fit takes them
        bounds = {name: (lows[j], highs[j]) for j, name in enumerate(names)}
    _check_names(bounds, "bounds", names)
    return bounds


def _refuse_pairs(bounds: Any, p0: Any) -> None:
    """For two parameters, a pair for each has the shape of curve_fit's (lows, highs)."""
    if not isinstance(bounds, tuple | list) or [np.shape(side) for side in bounds] != [(2,), (2,)]:
        return
    table = np.asarray(bounds, float)
    if isinstance(p0, tuple | list | np.ndarray) and np.shape(p0) == (2,):
        as_sides, as_pairs = (((low <= p0) & (p0 <= high)).all() for low, high in (table, table.T))
    else:
        as_sides, as_pairs = not isinstance(bounds[0], tuple), (table[:, 0] < table[:, 1]).all()
    if as_pairs and not as_sides:
        raise ValueError("bounds looks like a pair for each parameter; write {name: (low, high)}, or ([lows], [highs])")


def _read_bounds(bounds: Any, names: tuple[str, ...], batch: Batch) -> dict[str, Source]:
    """Returns the values of the parameters whose bounds are equal."""
    equal = {}
    for name, pair in _bounds_by_name(bounds, names).items():
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"the bounds of {name} must be (low, high), not {pair!r}")
        ends = zip((LOW, HIGH), pair, (-np.inf, np.inf), strict=True)
        sources = {
            (side, name): _read_own(end if value is None else value, f"the {side} bound of {name}", batch)
            for side, value, end in ends
        }
        low, high = (source.original for source in sources.values())
        if any_less(high, low) or any(np.ndim(end) == 0 and np.isnan(end) for end in (low, high)):
            shown = f"; got ({low}, {high})" * (np.ndim(low) == np.ndim(high) == 0)
            raise ValueError(f"the low bound of {name} must not be above the high one, or NaN for every fit{shown}")
        batch.extras.update(sources)
        if not is_chunked(low) and not is_chunked(high) and all_at_most(high, low) and np.size(low):
            equal[name] = sources[LOW, name]
    return equal


def _read_start(start: Any, batch: Batch) -> Any:
    """A dict, None, or a source of (k,) values for each fit."""
    if type(start) in (list, tuple) and set(map(type, start)) <= {int, float}:
        start = np.array(start, float)
    if type(start) is np.ndarray and start.ndim == 1:
        return Source(as_numbers(start, "p0").copy(), batch.layout.shape, 1)  # `history` starts from it again
    if start is None or isinstance(start, Mapping):
        return start
    if (named := _by_parameter(start, batch)) is not None:
        return named
    return read_per_fit([start] if np.isscalar(start) else start, "p0", batch.layout, core=1)


def _by_parameter(start: Any, batch: Batch) -> dict[str, Any] | None:
    """A series, frame or DataArray that is labelled by the names of parameters, as a dict."""
    for axis, labels in reversed(list(enumerate(axis_labels(start)))):
        if labels is None or labels.inferred_type != "string":
            continue
        if not is_labelled(start):
            return {name: start[name] for name in labels} if axis == len(np.shape(start)) - 1 else None
        if start.dims[axis] not in getattr(batch.layout, "dims", batch.layout.group_names):
            return {name: start.isel({start.dims[axis]: j}, drop=True) for j, name in enumerate(labels)}
    return None


def _list_starts(p0: Any, starts: Any, is_self_starting: bool) -> list[Any]:
    """None stands for the model's own start."""
    if starts is None:
        return [p0]
    if isinstance(starts, Mapping | str) or not np.iterable(starts):
        raise TypeError(f"starts must be a list of starts, each like p0, not a {type(starts).__name__}")
    further = [start.copy() if type(start) is np.ndarray and start.ndim > 1 else start for start in starts]
    if p0 is not None or is_self_starting:
        return [p0, *further]
    if not further:
        raise ValueError("starts is empty")
    return further


def read_problem(
    model: Any, data: CurveData, p0: Any, starts: Any = None, bounds: Any = None, fixed: Any = None
) -> Problem:
    """Also adds the values that may differ by fit to the batch's extras."""
    batch = data.batch
    function, self_start = (model.function, model.start) if isinstance(model, Model) else (model, None)
    given = [_read_start(start, batch) for start in _list_starts(p0, starts, self_start is not None)]
    if fixed is not None and not isinstance(fixed, Mapping):
        raise TypeError(f"fixed must be a dict by parameter name, not a {type(fixed).__name__}")
    fixed = dict(fixed or {})
    names = _parameter_names(function, given, fixed)
    if len(names) > MAX_PARAMETERS or not names:
        raise ValueError(
            f"the model has {len(names)} parameters; it needs from 1 to {MAX_PARAMETERS} "
            "(for *params, p0 says how many)"
        )
    if self_start is None and not isinstance(given[0], Source | None):  # a skipped parameter keeps its default
        defaults = read_signature(function).defaults
        fixed = {name: defaults[name] for name in names if name in defaults and name not in given[0]} | fixed
    if fixed:
        _check_names(fixed, "fixed", names)
        for name, value in fixed.items():
            batch.extras[FIXED, name] = _read_own(value, f"the fixed value of {name}", batch)
    if bounds is not None:
        _refuse_pairs(bounds, p0)
    if own_bounds := getattr(function, "own_bounds", None):
        bounds = own_bounds | dict(_bounds_by_name({} if bounds is None else bounds, names))
    for name, source in (_read_bounds(bounds, names, batch) if bounds is not None else {}).items():
        fixed.setdefault(name, batch.extras.setdefault((FIXED, name), source))
    free = tuple([j for j, name in enumerate(names) if name not in fixed] if fixed else range(len(names)))
    lacking = [name for number, start in enumerate(given) for name in _attach_start(start, number, names, free, batch)]
    if lacking and self_start is None:
        raise ValueError(
            f"there is no start for {', '.join(lacking)}: pass p0, "
            "or give the model a start function with fastreg.Model"
        )
    return Problem(
        Caller(function, names, free, data.packing, form=data.form),
        len(given),
        self_start if lacking else None,
        bounds is not None and bool(free),
    )


def read_loss_scale(loss_scale: Any, loss: str, batch: Batch) -> None:
    source = batch.extras[LOSS_SCALE] = read_per_fit(loss_scale, "loss_scale", batch.layout)
    if loss not in ROBUST or not all_below(0.0, source.original):
        raise ValueError(f"loss_scale must be positive, and is only for the robust losses: {', '.join(ROBUST)}")


def _attach_start(start: Any, number: int, names: tuple[str, ...], free: tuple[int, ...], batch: Batch) -> list[str]:
    """Returns the free parameters that it has no value for."""
    if isinstance(start, Source):
        if start.core_shape[0] not in (len(names), len(free)):
            raise ValueError(f"p0 has {start.core_shape[0]} values, but the model's parameters are {', '.join(names)}")
        batch.extras[START, number] = start
        return []
    _check_names(start or {}, "p0", names)
    for name, value in (start or {}).items():
        batch.extras[START, number, name] = _read_own(value, f"the start of {name}", batch)
    return [names[j] for j in free if names[j] not in (start or {})]
