"""The manual's examples run, with short chains, and so do the docstrings'."""

import doctest
import importlib
import json
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import ordmix as om
from ordmix.results.mixture import MixtureFit
from ordmix.results.parametric import ParametricFit

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
} | {
    path.name: ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
    for cells in [json.loads(path.read_text())["cells"]]
}
SLOW_PAGES = {"toxicity.md", "extending.md", "results.md", "probit.md"}
SLOW_PAGES |= {name for name in PAGES if name.endswith(".ipynb")}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_PAGES)) for name in PAGES]
)
def test_a_pages_examples_run(page, monkeypatch, tmp_path):
    fits = []

    def fit_short_chains(*args, fit=om.fit, **options):
        short_run = {"chains": 2, "warmup": 30, "draws": 50, "max_sweeps": None, "progress": False}
        fits.append(fit(*args, **options | short_run))
        return fits[-1]

    monkeypatch.setattr(om, "fit", fit_short_chains)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(PAGES[page]), {"__name__": Path(page).stem})
    plt.close("all")
    for fit in fits:
        assert fit.predict_proba().sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_has_figure_outputs(path):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert all(cell["execution_count"] for cell in cells)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr"]


def test_doctests_pass():
    names = [module.name for module in pkgutil.walk_packages(om.__path__, "ordmix.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 5
    assert not any(result.failed for result in results)


def test_api_page_matches_public_names():
    top, members = (ROOT / "docs/api.md").read_text().split("## A fit")
    assert set(om.__all__) <= set(re.findall(r"`(\w+)`", top))
    known = {*dir(MixtureFit), *dir(ParametricFit), *om.Fit.__dataclass_fields__}
    assert set(re.findall(r"`(\w+)`", members)) <= known


def test_link_targets_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("models/**/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
