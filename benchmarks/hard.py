"""Default fits of the posteriors that are hardest to sample.

python -m benchmarks.hard DIRECTORY
"""

import argparse
import time
import warnings
from pathlib import Path

import ordmix as om
from benchmarks.problems import HARD


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", default=list(HARD), choices=list(HARD))
    args = parser.parse_args()
    warnings.simplefilter("ignore", om.ConvergenceWarning)
    for name in args.only:
        start = time.process_time()
        fit = om.fit(*HARD[name](args.directory), seed=0, progress=False)
        seconds, temperature_count = time.process_time() - start, fit.sampler.num_rungs or 2
        print(
            f"{name}: {seconds:.0f} CPU s, {fit.sweeps:,} sweeps, {temperature_count} temperatures",
            fit,
            flush=True,
        )


if __name__ == "__main__":
    main()
