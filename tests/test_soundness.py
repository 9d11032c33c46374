"""Threads, processes, the disk cache, interrupts and awkward sizes."""

import _thread
import collections
import multiprocessing
import os
import shutil
import subprocess
import symtable
import sys
import threading
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references.curves import START, X, decay, decays
from references.published import ROOT

import fastreg as fr
from fastreg import runner
from fastreg.kernels import slots
from fastreg.kernels.cache import cache_folder
from fastreg.kernels.simd.targets import LANES
from fastreg.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def three_jobs(seed):
    data = fr.simulate_design(40, 6, 2, replicates=2000, seed=seed)
    fits = fr.fit(decay, X, decays(5000, seed), START, threads=2), fr.ols(data.X, data.y, threads=2)
    return np.concatenate([*(fit.rss for fit in fits), fr.best_subsets(data.X, data.y, threads=2).rss.ravel()])


def test_many_threads_at_once():
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(list(pool.map(three_jobs, range(12))), list(map(three_jobs, range(12))))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_child_processes(method):
    expected = three_jobs(0)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(three_jobs, (0,)).get(120), expected)


# A small kernel, through the same cache as the large ones
SORT = """
import numpy as np, fastreg
from fastreg.kernels.cpu.grouping import sort_rows
from fastreg.kernels.simd.targets import LANES
order = np.zeros(3, np.intp)
sort_rows.on(LANES)(np.array([1, 0, 1]), np.array([0, 1]), order)
print(*order, "cached" if sort_rows.on(LANES).stats.cache_hits else "compiled")
"""


def start_python(code, cache, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"FASTREG_CACHE_DIR": str(cache), **variables}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True)


def printed(process):
    return process.communicate(timeout=120)[0].strip()


def test_processes_fill_a_cold_cache_together_and_survive_its_damage(tmp_path):
    assert all(printed(process).startswith("1 0 2") for process in [start_python(SORT, tmp_path) for _ in range(3)])
    assert printed(start_python(SORT, tmp_path)) == "1 0 2 cached"
    (entry,) = tmp_path.rglob("sort_rows*")
    whole = entry.read_bytes()
    for damaged in (whole[:100], whole[:2000] + bytes(500) + whole[2500:]):
        entry.write_bytes(damaged)
        assert printed(start_python(SORT, tmp_path)) == "1 0 2 compiled"


def test_nowhere_to_write_the_cache(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside a file
    assert printed(start_python(SORT, tmp_path / "file/cache")) == "1 0 2 compiled"


def test_only_long_unused_folders_of_the_cache_are_pruned(tmp_path):
    old, recent, foreign = (tmp_path / (digit * 16) for digit in "abc")
    for folder, name in ((old, "last-used-by-fastreg"), (recent, "last-used-by-fastreg"), (foreign, "notes")):
        folder.mkdir()
        (folder / name).touch()
        os.utime(folder / name, None if folder is recent else (0, 0))
    assert printed(start_python(SORT, tmp_path)) == "1 0 2 compiled"
    assert [folder.exists() for folder in (old, recent, foreign)] == [False, True, True]


def test_without_a_home_folder(tmp_path):
    homeless = (
        "import os, pwd; os.environ.pop('HOME', 0); os.environ.pop('XDG_CACHE_HOME', 0); pwd.getpwuid = {}.__getitem__"
    )
    assert printed(start_python(homeless + SORT, "", tmp_path)) == "1 0 2 compiled"
    assert not list(tmp_path.iterdir())


def test_disabling_numbas_jit_breaks_nothing():
    code = """
import numba, numpy as np, fastreg as fr
from fastreg.kernels import ols
x, y = np.array([1.0, 2, 4]), np.array([3.0, 6, 12])
numba.njit(lambda: ols(x[:, None], y))()
print(round(fr.fit(lambda x, a: a * x, x, y, [1])["a"]), fr.ols(x, y).ok)
"""
    assert printed(start_python(code, cache_folder().parent, NUMBA_DISABLE_JIT="1")) == "3 True"


def test_the_thread_limit_of_joblibs_workers_is_kept(tmp_path):
    code = "from fastreg.runner import Runner; print(Runner().workers)"
    assert printed(start_python(code, tmp_path, NUMBA_NUM_THREADS="1")) == "1"


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_child_forked_during_a_compilation_can_compile(tmp_path):
    code = f"""
import os, threading, time, fastreg.kernels.compiler as compiler
started = threading.Event()
def compile_slowly():
    with compiler.global_compiler_lock:
        started.set()
        time.sleep(0.3)
threading.Thread(target=compile_slowly).start()
started.wait()
if os.fork():
    os.wait()
else:
    exec({SORT!r})
"""
    assert printed(start_python(code, tmp_path)) == "1 0 2 compiled"


def test_the_largest_model_runs_on_a_small_stack():
    code = """
import threading, numpy as np, fastreg as fr
x = np.linspace(0, 1, 300)
def model(x, *p):
    return sum(c * np.cos(i * np.pi * x) for i, c in enumerate(p))
def run():
    print(fr.fit(model, x, x**2, np.zeros(128), threads=1).ok)
fr.fit(model, x, x, np.zeros(128))  # compiles
threading.stack_size(512 * 1024)
threading.Thread(target=run).start()
"""
    assert printed(start_python(code, cache_folder().parent)) == "True"


def test_an_absurd_degree_is_refused_at_once():
    with pytest.raises(ValueError, match="degree 1,000,000,000"):
        fr.polyfit([1, 2, 3], [1, 2, 3], 10**9)


def test_a_wheel_works_outside_the_checkout_and_an_edit_is_never_stale(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    build = "import setuptools.build_meta as b; b.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    modules = [
        *ROOT.glob("fastreg/**/*.py"),
        ROOT / "fastreg/__init__.pyi",
        *ROOT.glob("fastreg/kernels/**/*.py"),
        ROOT / "fastreg/py.typed",
    ]
    assert shipped == {path.relative_to(ROOT).as_posix() for path in modules}

    code = f"{SORT}assert fastreg.__file__.startswith({str(site)!r})"
    assert [printed(start_python(code, tmp_path, site)) for _ in range(2)] == ["1 0 2 compiled", "1 0 2 cached"]
    with (site / "fastreg/kernels/qr.py").open("a") as another_file:
        another_file.write("# changed\n")
    assert printed(start_python(code, tmp_path, site)) == "1 0 2 compiled"


def test_importing_loads_nothing_heavy(tmp_path):
    heavy = {
        "pandas",
        "narwhals",
        "scipy.special",
        "matplotlib",
        "dask",
        "xarray",
        "sklearn",
        "tqdm",
        "numba_cuda_mlir",
    }
    assert (
        printed(start_python(f"from fastreg import *; import sys; print({heavy} & sys.modules.keys())", tmp_path))
        == "set()"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_abandons_the_remaining_chunks(threads):
    done, interrupted = [], threading.Event()

    def work(item):
        if item == 3:
            _thread.interrupt_main()
        interrupted.wait(0.01)
        done.append(item)

    with pytest.raises(KeyboardInterrupt):
        Runner(threads).map(work, range(500))
    assert len(done) < 100
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastreg")]


def test_ctrl_c_stops_a_search_that_would_never_end():
    data = fr.simulate_design(300, 150, 20, correlation=0.8)
    fr.best_subsets(data.X, data.y, time_limit=0)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fr.best_subsets(data.X, data.y)


def test_progress_on_request(capsys):
    fr.ols(X, decays(10), progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "call",
    [
        lambda y: fr.ols(X, y),
        lambda y: fr.fit(decay, X, y, START),
        lambda y: fr.rolling_ols(X, y, 5),
        lambda y: fr.ridge(X, y),
        lambda y: fr.best_subsets(np.eye(24, 5), y),
        lambda y: fr.stepwise(np.eye(24, 5), y),
        lambda y: fr.ols(np.broadcast_to(0.0, (10**6, 10**6 - 1)), y[: 10**6, 0]),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(call):
    with pytest.raises(MemoryError, match="limit"):
        call(np.broadcast_to(0.0, (10**11, 24)))


JOBS = {
    "ols": lambda X, y, **options: fr.ols(X, y, **options),
    "HC3": lambda X, y, **options: fr.ols(X, y, cov="HC3", **options),
    "polyfit": lambda X, y, **options: fr.polyfit(X.sum(axis=-1), y, 2, **options),
    "rolling": lambda X, y, **options: fr.rolling_ols(X, y, 6, **options),
    "ridge": lambda X, y, **options: fr.ridge(X, y, **options),
    "pcr": lambda X, y, **options: fr.pcr(X, y, 0.9, **options),
    "linearized": lambda X, y, **options: fr.linearized("power", X.sum(axis=-1), y, **options),
    "fit": lambda X, y, **options: fr.fit(decay, X.sum(axis=-1), y, START, **options),
    "robust": lambda X, y, **options: fr.fit(decay, X.sum(axis=-1), y, START, loss="huber", **options),
    "self-starting": lambda X, y, **options: fr.fit(fr.models.logistic, X.sum(axis=-1), y, **options),
    "subsets": lambda X, y, **options: fr.best_subsets(X, y, max_size=2, **options),
    "stepwise": lambda X, y, **options: fr.stepwise(X, y, max_size=2, **options),
    "score": lambda X, y, **options: fr.score_subsets(X, y, **options),
}


@pytest.mark.parametrize("job", JOBS)
@settings(max_examples=60)
@given(
    batch=st.sampled_from([(), (0,), (1,), (5,), (2, 0), (3, 3)]),
    n=st.sampled_from([0, 1, 2, 3, 9, 33]),
    p=st.sampled_from([0, 1, 3]),
    dtype=st.sampled_from(["f8", "f4", "f2", ">f8", "i1", "u8", "?"]),
    shared=st.booleans(),
    spoiler=st.sampled_from([None, np.nan, np.inf, 0]),
    weighted=st.booleans(),
)
def test_any_input_gives_a_result_or_a_clear_error(job, batch, n, p, dtype, shared, spoiler, weighted):
    rng = np.random.default_rng(n + p)
    design, y = (
        rng.uniform(0, 4, shape).astype(dtype) for shape in ((n, p) if shared else (*batch, n, p), (*batch, n))
    )
    if spoiler is not None and y.dtype.kind == "f":
        y[rng.random(y.shape) < 0.3] = design[rng.random(design.shape) < 0.05] = spoiler
    weights = rng.integers(0, 3, n) if weighted else None
    if job in ("subsets", "stepwise", "score") and p == 0:
        with pytest.raises(ValueError, match="no terms"):
            JOBS[job](design, y, weights=weights)
        return
    result = JOBS[job](design, y, weights=weights)
    assert np.shape(result.status) == (*batch, *[n] * (job == "rolling"))
    assert np.isfinite(np.asarray(result.rss)[result.ok][..., :1]).all()
    assert str(result.summary())
    assert repr(result)
    assert len(result.to_frame()) % max(np.size(result.status), 1) == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: fr.ols(X, y, cov="HC3", threads=1),
        lambda X, y: fr.ols(X, X.T[:5], threads=1),
        lambda X, y: fr.ols(X, y, threads=1).cooks_distance(),
        lambda X, y: fr.polyfit(X.ravel(), X.ravel(), 2, threads=1),
        lambda X, y: fr.polyfit(np.arange(8), X, 5, threads=1),
        lambda X, y: fr.fit(lambda x, a, b: a * x + b, np.arange(8), X, [1, 0], loss="huber", loss_scale=1, threads=1),
    ],
    ids=["sandwich", "a few responses", "influence", "one polynomial", "many polynomials", "robust"],
)
def test_large_float32_input_is_converted_a_chunk_at_a_time(call):
    X = np.random.default_rng(0).standard_normal((1_000_000, 8), np.float32)
    y = X[:, 0] + X[::-1, 1]
    call(X[:600], y[:600])  # compiles
    tracemalloc.start()
    result = call(X, y)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result is not None
    assert peak - kept < 48 * 2**20


def test_a_target_refuses_unknown_names_and_keys_its_numbers():
    with pytest.raises(KeyError, match="WIDHT"):
        LANES.extend("misspelt", WIDHT=4)
    assert LANES.extend("same", WIDTH=4).name != LANES.extend("same", WIDTH=2).name
    assert LANES.extend("same", fma=lambda a: a + 1).name != LANES.extend("same", fma=lambda a: a + 2).name


def test_a_slot_has_its_name_to_itself():
    defined = collections.Counter()
    for path in (ROOT / "kernels").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if path.parent.name != "simd" or "declare_slots" in source:  # the others there are the replacements
            symbols = symtable.symtable(source, path.name, "exec").get_symbols()
            defined.update(symbol.get_name() for symbol in symbols if symbol.is_assigned())
    assert [name for name in slots.DEFAULTS if defined[name] > 1] == []


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limit").write_text(f"{2**28}\n")
    monkeypatch.setattr(runner, "_MEMORY_LIMITS", [tmp_path / name for name in ("unlimited", "limit", "absent")])
    with pytest.raises(MemoryError, match=r"0\.2 GiB"):
        fr.ols(np.arange(5.0), np.broadcast_to(1.0, (4 * 10**6, 5)))
