"""Code a factor so that a prior on its columns does not depend on its reference level."""

from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import C
from formulaic.transforms.contrasts import encode_contrasts

from ordmix.data.expressions import Categories


def learn_coding(factor: Categories, weights: np.ndarray) -> np.ndarray | None:
    """Return each level's row of the design, or None for contrasts that do not span the levels.

    The rows are the vertices of a regular simplex with unit edges, centred on the individuals'
    mean. Under i.i.d. coefficients, every difference of two levels then has one coefficient's
    prior. Of all such codings this is the nearest to `factor.contrasts`.
    """
    levels = factor.data.categories
    contrasts = np.array(
        encode_contrasts(
            pd.Series(pd.Categorical(levels, levels)),
            factor.contrasts,
            reduced_rank=True,
            output="numpy",
        ),
        dtype=float,
    )
    if contrasts.shape[1] != len(levels) - 1 or len(levels) == 1:
        return None
    left, spectrum, right = np.linalg.svd(contrasts - contrasts.mean(0), full_matrices=False)
    if spectrum[-1] <= 1e-12 * spectrum[0]:
        return None
    simplex = left @ right / np.sqrt(2)
    proportions = np.bincount(factor.data.codes, weights, len(levels)) / weights.sum(dtype=float)
    return simplex - proportions @ simplex


def apply_coding(factor: Categories, coding: np.ndarray | None) -> Any:
    """Return a factor for formulaic. `coding` replaces its contrasts, but not its full dummies.

    Formulaic uses contrasts only where the lower-order term is in the model, so centring them
    keeps the design's column space.
    """
    categorical = C(pd.Series(factor.data), factor.contrasts)
    if coding is None:
        return categorical

    def encode_factor(values: Any, reduced_rank: bool, **options: Any) -> Any:
        encoded = categorical.__formulaic_metadata__.encoder(values, reduced_rank, **options)
        if not reduced_rank:
            return encoded
        return FactorValues(coding[factor.data.codes], metadata=encoded.__formulaic_metadata__)

    return FactorValues(categorical, encoder=encode_factor)
