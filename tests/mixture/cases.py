"""Small problems that the mixture tests share."""

import numpy as np

import ordmix as om

PAPER = om.MixturePrior.paper(scale=1.5)


def build_design(row_count, covariate_count=1):
    return np.c_[
        np.ones(row_count), np.random.default_rng(1).normal(size=(row_count, covariate_count))
    ]


def build_mixtures(num_components, prior=None):
    prior = prior or om.MixturePrior()
    model_classes = (om.LSBPMixture, om.DDPMixture, om.CommonAtomsMixture)
    return [
        *(model_class(num_components, prior) for model_class in model_classes),
        om.ContinuationRatio(prior=prior),
    ]


def get_model_id(value):
    return type(value).__name__ if isinstance(value, om.models.Model) else None
