"""Fit results: probabilities, curves, diagnostics, plots and the ArviZ tree."""

from ordmix.results.convergence import Convergence, ConvergenceWarning
from ordmix.results.fit import Fit
from ordmix.results.mixture import MixtureFit
from ordmix.results.parametric import ParametricFit

__all__ = ["Convergence", "ConvergenceWarning", "Fit", "MixtureFit", "ParametricFit"]
