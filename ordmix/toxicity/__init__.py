"""Developmental toxicity: litters whose implants are dead, malformed or normal."""

from ordmix.toxicity.benchmark import BenchmarkDoseWarning, benchmark_dose
from ordmix.toxicity.comparison import compare
from ordmix.toxicity.endpoints import correlation, dose_response, predict_litter
from ordmix.toxicity.plots import plot_dose_response
from ordmix.toxicity.priors import increasing_prior
from ordmix.toxicity.tables import FORMULA, litters

__all__ = [
    "FORMULA",
    "BenchmarkDoseWarning",
    "benchmark_dose",
    "compare",
    "correlation",
    "dose_response",
    "increasing_prior",
    "litters",
    "plot_dose_response",
    "predict_litter",
]
