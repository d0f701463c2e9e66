import re
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))
SLOW_PREFIXES = ("02", "03", "04", "05", "06", "07", "08", "09")
MACHINE_PATH = re.compile(r"(?<![\w.])/(?:home|Users|root|tmp|var|usr|opt|work)/|\b[A-Z]:\\|site-packages")

parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def test_there_are_notebooks():
    assert NOTEBOOKS


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.name[:2] in SLOW_PREFIXES))
        for path in NOTEBOOKS
    ],
)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    shutil.copytree(NOTEBOOK_DIRECTORY / "data", tmp_path / "data")
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    # With no directories to search, "python3" is ipykernel's own kernel, whatever else is installed.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    assert manager.kernel_spec.argv[0] == sys.executable

    client = NotebookClient(nbformat.read(path, as_version=4), km=manager, timeout=900)
    client.execute(cwd=str(tmp_path), cleanup_kc=True)


@parametrize_notebooks
def test_the_committed_outputs_are_clean(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))

    outputs = [output for cell in code for output in cell.outputs]
    assert outputs
    texts = [cell.source for cell in notebook.cells]
    for output in outputs:
        assert output.output_type != "error"
        assert output.get("name") != "stderr", output.text  # warnings, progress bars and compile notices
        texts.append(output.get("text", ""))
        texts.extend(text for kind, text in output.get("data", {}).items() if kind.startswith("text/"))
    for text in texts:
        assert not MACHINE_PATH.search(text), text


@parametrize_notebooks
def test_link_targets_exist(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "markdown":
            for target in re.findall(r"\]\((?!https?:)([^)#]+)", cell.source):
                assert (NOTEBOOK_DIRECTORY / target).exists(), target
