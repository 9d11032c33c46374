"""Chunked batches are lazy, and tall problems merge triangles."""

import subprocess
import sys
import textwrap

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg import runner
from fastreg.linear import ordinary

rng = np.random.default_rng(5)
T = np.linspace(0, 5, 20)
X = np.column_stack([T, T**2, rng.normal(size=20)])
Y = rng.uniform(2, 4, (5, 4, 1)) * np.exp(-T / 2) + 0.02 * rng.normal(size=(5, 4, 20))
CHUNKED = da.from_array(Y, (2, 3, 7))

TALL = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")).assign(w=rng.uniform(1, 2, 600))
TALL = TALL.assign(g=np.repeat(list("qpr"), 200), year=np.repeat([1, 2, 3, 4], 150))
TALL["y"] = TALL.a + (TALL.g == "p") + rng.normal(size=600)
TALL.loc[::40, "b"] = np.nan


def decay(t, a, tau):
    return a * np.exp(-t / tau)


JOBS = {
    "ols": lambda y, **options: fr.ols(X, y, **options),
    "sandwich": lambda y, **options: fr.ols(X, y, cov="HC1", **options),
    "polyfit": lambda y, **options: fr.polyfit(T, y, 2, **options),
    "rolling_ols": lambda y, **options: fr.rolling_ols(T, y, 6, **options),
    "ridge": lambda y, **options: fr.ridge(X, y, [0.1, 1], **options),
    "fit": lambda y, **options: fr.fit(decay, T, y, {"a": Y[..., 0], "tau": 1}, **options),
    "best_subsets": lambda y, **options: fr.best_subsets(X, y, **options),
    "stepwise": lambda y, **options: fr.stepwise(X, y, **options),
}


def refuse_to_compute(*arguments, **options):
    raise AssertionError("something was computed")


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_chunked_batch_is_lazy_and_equals_the_eager_one(job):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = job(CHUNKED, weights=1 + CHUNKED**2).to_xarray()
    assert all(isinstance(values.data, da.Array) for values in lazy.values())
    xr.testing.assert_allclose(lazy.compute(), job(Y, weights=1 + Y**2).to_xarray(), rtol=1e-6)


@pytest.mark.parametrize(
    "read",
    [
        lambda result: result["tau"],
        lambda result: result.cov,
        lambda result: result.residuals(),
        lambda result: result.predict([1, 2]),
        lambda result: result.predict_interval([1, 2], kind="mean"),
        lambda result: result.conf_int(level=0.9),
    ],
)
def test_methods_are_lazy_and_labelled(read):
    y = xr.DataArray(Y, {"time": T, "row": list("abcde")}, ("row", "column", "time")).transpose("time", ...)
    lazy, eager = (read(fr.fit(decay, "time", values, [3, 1], axis="time")) for values in (y.chunk(row=2), y))
    assert isinstance(lazy.data, da.Array)
    xr.testing.assert_allclose(lazy.compute(), eager)


def test_tables_and_refits_are_lazy_too():
    assert_allclose(fr.ols(X, CHUNKED).compare().pvalue.compute(), fr.ols(X, Y).compare().pvalue)
    lazy, eager = (fr.best_subsets(X, y).refit() for y in (CHUNKED, Y))
    assert_allclose(lazy.params.compute(), eager.params)
    assert_allclose(lazy.residuals().compute(), eager.residuals(), atol=1e-12)


def test_what_cannot_be_lazy_says_so():
    for method in ("to_frame", "plot"):
        with pytest.raises(TypeError, match="compute"):
            getattr(fr.ols(X, CHUNKED), method)()


def test_an_argument_for_each_fit_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="shared by all"):
        fr.ols(T, CHUNKED).calibrate(Y[..., 0])


def test_a_frame_that_a_filter_emptied_is_a_status():
    frame = dd.from_pandas(TALL, 4)
    with pytest.warns(fr.FitWarning):
        assert fr.ols("y ~ a", data=frame[frame.a > 99]).status == fr.Status.TOO_FEW_POINTS


def test_each_block_is_fitted_once_on_the_schedulers_thread(monkeypatch):
    result, solve, runners = fr.ols(X, CHUNKED), ordinary.solve_batch, []
    monkeypatch.setattr(ordinary, "solve_batch", lambda problem, used: runners.append(used) or solve(problem, used))
    dask.compute(result.params, result.stderr, result["x1"], result.residuals(), result.to_xarray())
    assert runners == [runner.INLINE] * 6


def test_failed_and_masked_fits_are_statuses():
    y = np.ma.masked_array(Y.copy())
    y[0, 0], y[1, 1, 3] = np.ma.masked, np.ma.masked
    result = fr.ols(X, da.from_array(y, (2, 3, 20), asarray=False)).compute()
    assert result.status[0, 0] == fr.Status.TOO_FEW_POINTS
    assert result.n_obs[1, 1] == 19


@pytest.mark.parametrize("job", [fr.ols, fr.ridge, fr.best_subsets, fr.stepwise])
def test_a_tall_array_equals_the_fit_in_memory(job):
    x, y, w = TALL[["a", "b", "c"]].to_numpy(), TALL.y.to_numpy(), TALL.w.to_numpy()
    result = job(da.from_array(x, (25, 2)), da.from_array(y, 70), weights=w)
    xr.testing.assert_allclose(result.to_xarray(), job(x, y, weights=w).to_xarray())


@pytest.mark.parametrize("job", [fr.ols, fr.best_subsets])
@pytest.mark.parametrize("arguments", [("y ~ a * g + b + C(year)",), (["a", "b", "g"], "y")])
def test_a_tall_frame_finds_levels_in_every_partition(job, arguments):
    table = TALL.assign(year=np.arange(600) // 20 % 4)
    result, expected = (job(*arguments, weights="w", data=data) for data in (dd.from_pandas(table, 4), table))
    xr.testing.assert_allclose(result.to_xarray(), expected.to_xarray())


def test_a_tall_frame_as_x_with_an_empty_partition():
    frame, table = (data[data.year != 2] for data in (dd.from_pandas(TALL, 4), TALL))
    for columns in (["a", "b", "g"], "a"):
        assert_allclose(fr.ols(frame[columns], frame.y).params, fr.ols(table[columns], table.y).params)
    refits = [fr.best_subsets(data[["a", "b", "g"]], data.y).refit() for data in (frame, table)]
    assert_array_equal(refits[0].names, refits[1].names)
    assert_allclose(refits[0].predict(table), refits[1].predict(table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: fr.ols("y ~ center(a)", data=frame), "depends on all the rows"),
        (lambda frame: fr.ols("y ~ a", data=frame, by="g"), "in memory"),
        (lambda frame: fr.ols(frame[["a"]].values, frame.y.values), "compute_chunk_sizes"),
        (lambda frame: fr.polyfit("a", "y", 2, data=frame), "compute"),
        (lambda frame: fr.ols(X, CHUNKED, weights=-CHUNKED).compute(), "negative"),
    ],
)
def test_what_dask_cannot_do_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(dd.from_pandas(TALL, 4))


ON_A_CLUSTER = """
    import threading

    import dask.array as da
    import numpy as np
    import psutil
    from distributed import Client, LocalCluster

    import fastreg as fr

    LIMIT = 2**30
    t = np.linspace(0, 5, 64)

    def decay(t, a, tau):
        return a * np.exp(-t / tau)

    def watch():
        \"\"\"Record the worker's peak memory, and any thread that the library starts.\"\"\"
        import builtins, time

        builtins.seen = {"peak": 0, "threads": set()}

        def poll():
            while True:
                builtins.seen["peak"] = max(builtins.seen["peak"], psutil.Process().memory_info().rss)
                builtins.seen["threads"] |= {t.name for t in threading.enumerate() if t.name.startswith("fastreg")}
                time.sleep(0.01)

        threading.Thread(target=poll, daemon=True).start()

    def report():
        import builtins

        return dict(builtins.seen)

    def fit_both_ways(blocks):
        curves = da.random.default_rng(0).random((blocks * 2**15, 64), chunks=(2**15, 64))
        assert abs(fr.ols(t, curves + 2 * t)["x1"].mean().compute() - 2) < 1e-3
        tall = da.random.default_rng(1).random((blocks * 2**19, 4), chunks=(2**19, 4))
        assert np.allclose(fr.ols(tall, 3 * tall[:, 1] + 1).params, [1, 0, 3, 0, 0])
        return min(curves.nbytes, tall.nbytes)

    if __name__ == "__main__":
        options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
        options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=LIMIT, **options) as cluster:
            with Client(cluster) as client:
                client.run(watch)
                tau = np.linspace(1, 3, 40_000)
                y = decay(t, 2, da.from_array(tau, 10_000)[:, None])
                assert np.allclose(fr.fit(decay, t, y, [1, 1])["tau"].compute(), tau)
                fit_both_ways(4)
                before = max(worker["peak"] for worker in client.run(report).values())
                assert fit_both_ways(70) > LIMIT
                after = client.run(report).values()
                assert max(worker["peak"] for worker in after) < before + LIMIT / 5, (before, after)
                assert not any(worker["threads"] for worker in after)
        print("done")
"""


def test_a_cluster_of_processes_fits_more_than_its_memory_with_a_model_from_main(tmp_path):
    script = tmp_path / "on_a_cluster.py"
    script.write_text(textwrap.dedent(ON_A_CLUSTER))
    outcome = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600, check=False)
    assert outcome.stdout == "done\n", outcome.stderr


def test_dask_passes_a_lazy_result_through():
    lazy = fr.ols(np.arange(5.0), da.arange(20.0, chunks=10).reshape(4, 5) ** 2)
    (found,) = dask.compute({"fit": lazy, "r2": lazy.r2})
    assert found["fit"] is lazy
    assert found["r2"].shape == (4,)
