"""Count the kernels in a batch's compiled sweep: python -m benchmarks.operations

The sweep is traced as for a GPU, and compiled for the default device, so no GPU is needed. The
launches weight each loop's kernels by its trip count, with 32 steps for a trajectory.
"""

import re
from collections import Counter
from typing import Any
from unittest import mock

import jax
import pandas as pd

import ordmix as om
from benchmarks.problems import simulate_linear
from ordmix.numerics.backend import compile_function, use_float64
from ordmix.workflow.preparation import prepare_dataset

_LEAPFROG_STEPS, _CHAIN_COUNT = 32, 64
_KERNEL = re.compile(r" (?:fusion|fusion-start|custom-call|copy|dot)\(")
_CALLEES = re.compile(
    r"branch_computations=\{.*?\}|true_computation=\S+ false_computation=\S+| call\(.*?to_apply=\S+"
)
_FACTORISATION = re.compile(r'custom_call_target="\w*(?:potrf|syev|gesd|gesvd)')


def count_kernels(module: str) -> Counter[str]:
    """Count an HLO module's kernels, loops and factorisations. Both sides of a branch count."""
    pattern = re.compile(r"^(ENTRY |%[\w.-]+) ?.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
    computations = dict(pattern.findall(module))

    def count_computation(name: str, trip_count: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        for line in computations[name].splitlines():
            if _KERNEL.search(line):
                counts.update(kernels=1, launches=trip_count)
                counts.update(factorisations=len(_FACTORISATION.findall(line)))
            elif body := re.search(r" while\(.*body=(%[\w.-]+)", line):
                known = re.search(r'known_trip_count":\{"n":"(\d+)', line)
                trips = int(known[1]) if known else _LEAPFROG_STEPS
                counts += count_computation(body[1], trip_count * trips) + Counter(loops=1)
            elif callees := _CALLEES.search(line):
                for callee in re.findall(r"%[\w.-]+", callees[0].partition("=")[2]):
                    counts += count_computation(callee, trip_count)
        return counts

    return count_computation("ENTRY ", 1)


def count_sweep(**options: Any) -> Counter[str]:
    """Count one sweep of `LSBPMixture` on 1,792 rows and 2 covariates."""
    dataset = prepare_dataset(om.LSBPMixture(), "y ~ x0 + x1", simulate_linear(1792, 2))
    kernel = om.gibbs_kernel(om.LSBPMixture(), **options)
    with use_float64(), mock.patch.object(jax, "default_backend", return_value="gpu"):
        data = kernel.sampler.build_observations(dataset)
        keys = jax.random.split(jax.random.PRNGKey(0), _CHAIN_COUNT)
        states = jax.eval_shape(lambda: kernel.init(keys, 1, None, *data.as_call()))
        sweep = jax.jit(lambda states, data: kernel.sample(states, *data.as_call()))
        return count_kernels(compile_function(sweep, states, data).as_text())


if __name__ == "__main__":
    table = {
        f"joint_trajectory={is_joint}": count_sweep(joint_trajectory=is_joint)
        for is_joint in (False, True)
    }
    print(pd.DataFrame(table).T.to_string())
