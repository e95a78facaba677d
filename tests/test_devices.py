"""Chains and rows across several CPU devices, and across two processes, against one device."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import arviz as az
import jax
import numpy as np
import pytest
from scipy import stats

import ordmix as om
from benchmarks.problems import simulate_linear

MODELS = {"mixture": "om.LSBPMixture(3)", "probit": "om.OrdinalProbit()"}
SCRIPT = """
import sys, warnings, jax, numpy as np
output_path, port, rank = sys.argv[1:]
if port:
    address = f"127.0.0.1:{{port}}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
import ordmix as om
from benchmarks.problems import simulate_linear
from ordmix.inference.chains import Chains

def record_hlo(self, *args, run=Chains.run):
    open(output_path + ".hlo", "w").write(self.compiled_block.as_text())
    run(self, *args)

Chains.run = record_hlo
warnings.simplefilter("ignore", om.ConvergenceWarning)
data, mesh = simulate_linear(300, 2, 3), jax.make_mesh({shape}, {axes})
run = dict(chains=2, warmup=150, draws=400, mesh=mesh, progress=False, kernel_options={options})
fit = om.fit({model}, "y ~ x0 + x1", data, seed={seed}, **run)
np.save(output_path, fit.probabilities(data[:4]))
"""


def start_process(output_path, devices, port="", rank=0, **settings):
    root = Path(__file__).parents[1]
    environment = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [
        sys.executable,
        "-c",
        SCRIPT.format(**settings),
        str(output_path),
        str(port),
        str(rank),
    ]
    return subprocess.Popen(command, env=os.environ | environment, cwd=root)


@pytest.fixture(scope="module")
def sample_on_one_device(seed):
    def sample_probabilities(family):
        data = simulate_linear(300, 2, 3)
        fit = om.fit(eval(MODELS[family]), "y ~ x0 + x1", data, seed=seed + 1, progress=False)
        return fit.probabilities(data[:4]).values

    return sample_probabilities


def compute_p_value(first, second):
    """Return the p-value that `first` and `second` have equal means and variances."""
    z, center = [], first.mean((0, 1))
    for power in (1, 2):
        one, other = (first - center) ** power, (second - center) ** power
        error = np.hypot(*(az.mcse(each, chain_axis=0, draw_axis=1) for each in (one, other)))
        z.append((one.mean((0, 1)) - other.mean((0, 1))) / error)
    return min(2 * stats.norm.sf(np.abs(z).max()) * np.size(z), 1)


def parse_collectives(path):
    """Return each collective operation's kind and operand dimensions, from the HLO at `path`."""
    found = re.findall(r"= (.*?) (all-[\w-]+|collective-\w+|reduce-scatter)\(", path.read_text())
    return [(kind, re.findall(r"[\[,](\d+)(?=[,\]])", shapes)) for shapes, kind in found]


@pytest.mark.slow
def test_a_mixtures_chains_and_rows_on_four_devices(sample_on_one_device, seed, tmp_path):
    settings = {"shape": (2, 2), "axes": ("chains", "rows"), "options": {"num_steps": 4}}
    process = start_process(tmp_path / "fit", 4, model=MODELS["mixture"], seed=seed, **settings)
    assert process.wait(600) == 0
    assert compute_p_value(sample_on_one_device("mixture"), np.load(tmp_path / "fit.npy")) > 1e-3
    # Only row sums are communicated: no operand has an axis as long as a device's shard of rows.
    operations = parse_collectives(tmp_path / "fit.hlo")
    assert {kind for kind, _ in operations} == {"all-reduce"}
    assert max(int(size) for _, sizes in operations for size in sizes) < 150


@pytest.mark.slow
@pytest.mark.parametrize(("family", "axis"), [("probit", "rows"), ("mixture", "chains")])
def test_two_processes(family, axis, sample_on_one_device, seed, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    settings = {
        "model": MODELS[family],
        "shape": (2,),
        "axes": (axis,),
        "options": {},
        "seed": seed,
    }
    processes = [
        start_process(tmp_path / str(rank), 1, port, rank, **settings) for rank in range(2)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    np.testing.assert_array_equal(first, second)
    assert compute_p_value(sample_on_one_device(family), first) > 1e-3


def test_fit_rejects_unknown_mesh_axes():
    with pytest.raises(ValueError, match="axes are 'chains', 'rows' or both"):
        om.fit(om.OrdinalProbit(), X=[0, 1], y=[0, 1], mesh=jax.make_mesh((1,), ("data",)))
