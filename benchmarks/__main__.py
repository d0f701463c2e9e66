"""Run every timing benchmark in sequence: ``python -m benchmarks``. Each module also runs alone."""

import subprocess
import sys

for module_name in (
    "commands",
    "calls",
    "scale",
    "modes",
    "dif",
    "samplers",
    "extensions",
    "predictors",
    "adaptive",
):
    print(f"\n{module_name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{module_name}"], check=True)
