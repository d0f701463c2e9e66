"""Input above a limit is rejected before it is loaded."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

from bayescdm.data.reading import read
from bayescdm.errors import InputError


def test_too_many_items_are_rejected_before_the_responses_are_parsed(write_file):
    q = write_file("item,skills\n" + "".join(f"t{j},[{j % 189}]\n" for j in range(16_804)))
    with pytest.raises(InputError, match="16,804 items"):
        read(write_file(""), q)


def test_too_many_items_of_a_transposed_q_matrix_are_rejected(write_file):
    q = write_file("attribute" + "".join(f",t{j}" for j in range(10_001)) + "\nadd" + ",1" * 10_001)
    with pytest.raises(InputError, match="10,001 items"):
        read(write_file(""), q)


def test_too_many_listed_skills_are_rejected(write_file):
    q = write_file("item,skills\n" + "".join(f"t{j},s{j}\n" for j in range(17)))
    with pytest.raises(InputError, match="17 attributes in the column 'skills'"):
        read(write_file("t0\n1\n"), q)


def test_a_compressed_file_is_rejected_before_it_is_expanded(tmp_path, q):
    # The corrupt end is reached only by a reader that expands the whole file.
    content = gzip.compress(b"E1,E2,E3\n") + gzip.compress(b"1,0,1\n" * 1_000_000) * 30 + b"corrupt"
    (tmp_path / "r.csv.gz").write_bytes(content)
    with pytest.raises(InputError, match="limit is 20,000,000 persons"):
        read(tmp_path / "r.csv.gz", q)


def test_too_many_rows_of_a_frame_are_rejected(q):
    frame = pd.DataFrame(np.broadcast_to(np.int8(1), (20_000_001, 3)), copy=False)
    with pytest.raises(InputError, match="20,000,001 rows"):
        read(frame, q)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="the platform has no address-space limit")
def test_available_memory_respects_the_address_space_limit():
    script = (
        "import psutil; from bayescdm.data.limits import require_memory; process = psutil.Process();"
        "process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**8,) * 2);"
        "require_memory(2e8, 'Sampling', 'Use fewer draws.')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "Sampling needs about 0.2 GB of memory, and 0.1 GB is available" in result.stderr
