"""Restart, during warm-up, the chains that are trapped in a mode of negligible mass.

With hundreds of chains and many rows, a few chains stay trapped in a local optimum. Each
would keep the weight of one chain, and the run could never converge.
"""

import numpy as np
from jaxtyping import Float, Int

LOG_LIKELIHOOD = "log_likelihood"
"""The statistic that is used to detect outlier chains. It may omit a constant."""

_MIN_GAP = 25.0


def select_replacements(
    log_likelihoods: Float[np.ndarray, "chain sweep"], observation_count: float
) -> Int[np.ndarray, " chain"]:
    """Return each chain's index or, for an outlier, the index of the nearest non-outlier.

    A mode with a lower likelihood can have a larger prior volume. Its log evidence is about the
    log-likelihood's mean minus its variance times log(`observation_count`), as in the BIC. An
    outlier is `_MIN_GAP` below the median chain both with and without that penalty.
    """
    finite = np.flatnonzero(np.isfinite(log_likelihoods).all(1))
    if not len(finite):
        return np.arange(len(log_likelihoods))
    means, variances = log_likelihoods[finite].mean(1), log_likelihoods[finite].var(1)
    allowance = np.maximum(np.median(variances) - variances, 0) * np.log(observation_count)
    inliers = finite[means >= np.median(means) - allowance - _MIN_GAP]
    return inliers[abs(np.arange(len(log_likelihoods))[:, None] - inliers).argmin(1)]
