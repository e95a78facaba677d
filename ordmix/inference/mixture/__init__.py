"""The sampler of the continuation-ratio models."""
