"""The disk cache. Run as a script, this fails if other shapes of data make Numba recompile a kernel."""

import gc
import importlib
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from numba import int64
from numba.core.dispatcher import Dispatcher

import bayescdm as cdm
from bayescdm.kernels.compilation import compile_kernels
from bayescdm.threads import count_available_cores


def fit_model(data, rules, partial=False, **kwargs):
    model = (cdm.CAPGDINA if partial else cdm.GDINA)(data, rules, **kwargs)
    model.sample(4, tune=2, chains=1).persons()
    if not partial and len(data.q.attributes) < 8:
        model.find_mode(starts=1).score(data.responses.iloc[:1, :1])


def list_kernels():
    dispatchers = [instance for instance in gc.get_objects() if issubclass(type(instance), Dispatcher)]
    return [kernel for kernel in dispatchers if kernel.stats.cache_path and kernel.signatures]


@pytest.mark.slow
def test_other_shapes_of_data_and_later_processes_compile_nothing():
    subprocess.run([sys.executable, __file__], check=True)
    assert subprocess.check_output([sys.executable, __file__], text=True) == "compiled: []\n"


def test_a_model_loads_only_the_moves_that_it_uses():
    script = """if True:
        import bayescdm as cdm
        from bayescdm.kernels.gibbs import crp_tables, steps

        cdm.DINA(cdm.datasets.ecpe()).sample(4, tune=1)
        moves = steps.update_endpoints, steps.update_monotone_steps, crp_tables.draw_crp_tables
        print(*(len(move.signatures) for move in moves))
    """
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], text=True) == "1 0 0\n"


@pytest.mark.skipif(count_available_cores() < 2, reason="the worker requires a second core")
@pytest.mark.parametrize("has_interpreter", [True, False])
def test_a_worker_compiles_the_last_kernel_if_it_can_start(has_interpreter, tmp_path, monkeypatch):
    source = "import numba\n" + "".join(
        f"@numba.njit(cache=True)\ndef {name}(x): return x + 1\n" for name in "ab"
    )
    (tmp_path / f"toy_{has_interpreter}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module(f"toy_{has_interpreter}")

    def compile_and_wait(signature, original=module.a.compile):
        original(signature)
        deadline = time.monotonic() + 120 * has_interpreter
        while not list(tmp_path.rglob("*.b-*.nbc")) and time.monotonic() < deadline:
            time.sleep(0.05)

    monkeypatch.setattr(module.a, "compile", compile_and_wait)
    if not has_interpreter:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    compile_kernels([(module.a, (int64,)), (module.b, (int64,))], None)
    assert (module.b(1), module.b.stats.cache_hits.total()) == (2, has_interpreter)


def test_the_checksum_covers_exactly_the_module_and_the_kernels_that_it_imports(tmp_path):
    package = tmp_path / "bayescdm"
    shutil.copytree(
        Path(cdm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__", "bundled")
    )
    sources = {
        "kernels/steps/edited": "VALUE = 1",
        "kernels/em/parenthesized": "from bayescdm.kernels.steps import (\n    edited as alias,\n)",
        "kernels/em/relative": "from .parenthesized import alias",
        "deferred": "def run():\n    pass\n\n\ndef load():\n    import bayescdm.kernels.em.relative",
        "cyclic": "import bayescdm.cyclic\nimport bayescdm.deferred",
        "kernels/em/unrelated": '"""\nimport bayescdm.kernels.steps.edited\n"""\nimport bayescdm.kernels.jit',
    }
    for path, source in sources.items():
        (package / f"{path}.py").write_text(source)
    module_names = [f"bayescdm.{path.replace('/', '.')}" for path in sources]
    script = f"from bayescdm.kernels import jit; print(*map(jit.compute_source_checksum, {module_names}))"

    def compute_checksums():
        return np.array(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split())

    initial_checksums = compute_checksums()
    (package / "kernels/steps/edited.py").write_text("VALUE = 2")
    assert (compute_checksums() != initial_checksums).tolist() == [True, True, True, True, True, False]


def test_an_interrupt_while_a_kernel_converts_its_result_is_a_keyboard_interrupt():
    script = """if True:
        import signal
        from numba.core import serialize

        def unpickle_after_interrupt(*args, unpickle=serialize._numba_unpickle):
            if is_armed:
                signal.raise_signal(signal.SIGINT)
            return unpickle(*args)

        is_armed, serialize._numba_unpickle = False, unpickle_after_interrupt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import bayescdm as cdm

        objective = cdm.DINA(cdm.datasets.ecpe()).find_mode(cores=1).estimates.objective
        start = objective.create_start(objective.model.measurement.latent_groups.step_index * 0 + 0.5, None)
        is_armed = True
        try:
            objective.optimize_coarse(start)
        except KeyboardInterrupt:
            print("interrupted")
    """
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "interrupted\n"), process.stderr


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    baseline = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 2, 100, random_seed=1)[0]
    fit_model(baseline, "dina", structure="higher-order")
    fit_model(baseline, "dina", partial=True)
    initial_signatures = {kernel: kernel.signatures for kernel in list_kernels()}
    single_response = cdm.Assessment([[1]], [[1]])
    polytomous = cdm.Assessment(
        np.asfortranarray([[2, 1], [np.nan, 0], [0, 1]]), np.ones((2, 3)), max_score=2
    )
    fit_model(single_response, "gdina")
    fit_model(single_response, "dina", partial=True)
    fit_model(polytomous, "llm", structure="higher-order", hierarchy=[("A1", "A2")])
    fit_model(polytomous, "gdina", monotone=False, structure="pooled")
    fit_model(polytomous, "rrum", partial=True)
    fit_model(cdm.simulate(np.eye(11), 30, random_seed=1)[0], "dina")
    for kernel in list_kernels():
        assert kernel.signatures == initial_signatures.get(kernel, kernel.signatures[:1]), kernel
    print("compiled:", [kernel for kernel in list_kernels() if kernel.stats.cache_misses])
