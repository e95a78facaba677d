"""Run millipede for `probit_selection`: ``python probit_millipede.py IN.npz OUT.npz CHAINS``.

It imports nothing from ordmix, so it can run in a separate environment.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from millipede import BernoulliLikelihoodVariableSelector

# A logit is about 1.7 probits, so this precision matches a probit slab of variance 1.
SLAB_PRECISION = 1 / 1.7**2


def main(source: str, target: str, chains: int) -> None:
    """Save each chain's inclusion probabilities, and the CPU seconds of one chain."""
    torch.set_num_threads(1)
    problem = np.load(source)
    frame = pd.DataFrame(problem["X"]).add_prefix("x").assign(y=problem["y"].astype(float))
    estimates, start = [], time.process_time()
    for seed in range(chains):
        selector = BernoulliLikelihoodVariableSelector(
            frame, "y", S=float(problem["size"]), tau=SLAB_PRECISION, precision="double"
        )
        selector.run(T=2500, T_burnin=300, verbosity=None, seed=seed)
        estimates.append(selector.pip.to_numpy())
    np.savez(target, estimates=estimates, seconds=(time.process_time() - start) / chains)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
