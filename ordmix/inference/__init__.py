"""The Markov kernel, the samplers that supply its moves, and a runner of chains."""

from ordmix.inference.kernel import Kernel
from ordmix.inference.registry import build_sampler, gibbs_block, gibbs_kernel
from ordmix.inference.sampler import Sampler

__all__ = ["Kernel", "Sampler", "build_sampler", "gibbs_block", "gibbs_kernel"]
