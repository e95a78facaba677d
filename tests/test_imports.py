"""Imports follow the layer order of docs/layout.md, and succeed in any order."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TEXT = (ROOT / "docs/layout.md").read_text()
TABLES = re.findall(r"Path in `(.*?)/`", TEXT)


def read_depths(package):
    rows = TEXT.partition(f"Path in `{package}/`")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| (`.*?) \|", rows, re.MULTILINE)
    return {name: depth for depth, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def list_imports(package, source):
    """Yield the members of `package` that `source` imports, within functions too."""
    prefix = package.split("/")
    for node in ast.walk(ast.parse(source)):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            path = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
            if path[: len(prefix)] == prefix:
                yield [*path[len(prefix) :], "__init__"][0]


def find_upward_imports(package, member, source):
    depths = read_depths(package)
    return [name for name in list_imports(package, source) if depths.get(name, -1) < depths[member]]


@pytest.mark.parametrize("package", TABLES)
def test_modules_do_not_import_higher_layers(package):
    directory = ROOT / package
    files = set(directory.rglob("*.py")) - {directory / "__init__.py"}
    members = {path: Path(path.relative_to(directory).parts[0]).stem for path in files}
    assert set(members.values()) == set(read_depths(package))
    upward = {path: find_upward_imports(package, members[path], path.read_text()) for path in files}
    assert not {path: names for path, names in upward.items() if names}


def test_every_form_of_upward_import_is_detected():
    source = (
        "import ordmix.results.fit, ordmix\ndef f():\n from ordmix import inference, validation"
    )
    assert find_upward_imports("ordmix", "models", source) == ["results", "__init__", "inference"]
    assert TABLES == ["ordmix", "ordmix/inference"]


def test_importing_arviz_first_preserves_numpyro_submodules():
    script = "import arviz, ordmix, numpyro; numpyro.distributions.distribution.Unit"
    subprocess.run([sys.executable, "-c", script], check=True)
