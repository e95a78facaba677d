"""The data-augmentation Gibbs sampler of the probit models."""
