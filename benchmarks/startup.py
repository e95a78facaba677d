"""Seconds from process start to a first prediction, with chains of negligible cost.

python -m benchmarks.startup
"""

import subprocess
import sys
import time

MODELS = [
    "LSBPMixture(12)",
    "DDPMixture(16)",
    "CommonAtomsMixture(12)",
    "ContinuationRatio()",
    "OrdinalProbit()",
    "MultinomialProbit()",
    "MixedProbit([0, 1], [2, 3, 4])",
]
SCRIPT = """
import time
import ordmix as om
from benchmarks.problems import simulate_linear
for rows in (1000, 980):
    start, data = time.perf_counter(), simulate_linear(rows, 5)
    run = dict(warmup=2, draws=8, progress=False)
    om.fit(om.{}, "y ~ x0 + x1 + x2 + x3 + x4", data, **run).predict_proba(data[:5])
print(time.perf_counter() - start)
"""


def main() -> None:
    for model in MODELS:
        start = time.perf_counter()
        command = [sys.executable, "-W", "ignore", "-c", SCRIPT.format(model)]
        second_seconds = float(subprocess.check_output(command))
        first_seconds = time.perf_counter() - start - second_seconds
        print(
            f"{model:32}{first_seconds:5.1f} s, and {second_seconds:.1f} s for a nearby size",
            flush=True,
        )


if __name__ == "__main__":
    main()
