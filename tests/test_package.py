"""The layout of the package, its examples, and its fitness for accelerators."""

import ast
import multiprocessing
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jlc

ROOT = Path(__file__).parent.parent
ORDER = ["numerics", "runtime", "estimation", "problem", "theory", "simulation", "search", "files", "sweeps"]
ORDER += ["forecasting", "approximations", "kernels", "plot", "figures", "cli"]


def packages_imported(tree):
    """However the import is spelled, and through the lazy names of `jlc` itself too."""

    def home(name):
        return name if name in ORDER else getattr(getattr(jlc, name), "__module__", "jlc.numerics").split(".")[1]

    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            names = [f"{getattr(node.value, 'id', '')}.{node.attr}"] if isinstance(node, ast.Attribute) else []
        yield from (home(name.split(".")[1]) for name in names if name.startswith("jlc."))


def test_every_spelling_of_an_import_is_seen():
    code = "from jlc import sweep, plot\nimport jlc.cli.app\nfrom jlc.theory import system\njlc.simulate"
    assert set(packages_imported(ast.parse(code))) == {"sweeps", "plot", "cli", "theory", "simulation"}


def test_imports_point_up_the_layout():
    wrong = set()
    for path in (ROOT / "jlc").rglob("[!_]*.py"):
        own = path.relative_to(ROOT / "jlc").parts[0].removesuffix(".py")
        for other in packages_imported(ast.parse(path.read_text(encoding="utf-8"))):
            if ORDER.index(other) > ORDER.index(own) or (own, other) == ("simulation", "theory"):
                wrong.add((path.name, other))
    assert not wrong


def test_import_is_light_and_leaves_jax_alone():
    heavy = "{'matplotlib', 'pandas', 'sklearn', 'xarray'}"
    check = f"import sys, jlc, jax; print({heavy} & set(sys.modules), jax.numpy.ones(1).dtype)"
    assert subprocess.check_output([sys.executable, "-c", check], text=True, cwd=ROOT).strip() == "set() float32"
    assert all(getattr(jlc, name) for name in jlc.__all__)


def test_tasks_and_results_print_their_numbers():
    task = jlc.Task(100, jlc.Isotropic(1), noise_variance=0.125)
    assert "0.125" in repr(task)
    assert "0.625" in repr(jlc.predict(task, jlc.Linear(), 50))
    with pytest.raises(TypeError, match=r"task must be a Task, got Linear$"):
        jlc.predict(jlc.Linear(), task, 50)


PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
}


FIRST_PAGES = ("README.md", "tutorial.md")


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if page not in FIRST_PAGES])
def test_examples_run(page, tmp_path, monkeypatch):
    """They hold assertions of their own."""
    monkeypatch.chdir(tmp_path)
    exec("\n".join(PAGES[page]), {"__name__": "example"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "check"),
    [
        (
            "README.md",
            "np.allclose(real, theory[np.array([90, 290, 890])], rtol=0.05) and slope > 0 and 0.25 < final < 1",
        ),
        ("tutorial.md", "np.allclose(real.test_error, theory.test_error[np.array(counts) - 1], rtol=0.1)"),
    ],
    ids=FIRST_PAGES,
)
def test_the_first_pages_run_as_a_user_runs_them(page, check, tmp_path, optimised):
    script = "\n".join([*PAGES[page], f"assert {check}"])
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


def test_links_in_the_manual_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert not broken


@pytest.mark.slow
def test_spawned_processes_can_predict():
    jlc.predict(jlc.Task(100), jlc.Linear(), 20)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply(jlc.predict, (jlc.Task(100), jlc.Linear(), 50))
    assert result.excess_error == pytest.approx(1 - 50 / 100)


@pytest.mark.parametrize("kind", [jlc.RandomFeatures, jlc.LearnedFeatures])
def test_a_layers_argument_on_a_model_points_to_layer(kind):
    with pytest.raises(TypeError, match=r"argument of Layer.*RandomFeatures\(\[Layer\(200, activation='relu'\)\]\)"):
        kind([200], activation="relu")


TASK = jlc.Task(24, jlc.Empirical(np.arange(1.0, 25) ** -1.5), noise_variance=0.1)
KERNELS = {
    "solver": lambda x: jlc.predict(TASK, jlc.LearnedFeatures([30], x), np.arange(1, 9)).gibbs_error,
    "gradient": jax.grad(
        lambda x: (
            jlc.predict(
                jlc.Task(9, jlc.Empirical(x * np.arange(2000.0))),
                jlc.RandomFeatures([jlc.Layer(30, jlc.PowerLaw(x))]),
                5,
            ).gibbs_error
        )
    ),
    "simulator": lambda x: [
        jlc.simulate(jax.random.key(0), TASK, kind([30], x), [5, 50]).gibbs_error
        for kind in (jlc.RandomFeatures, jlc.LearnedFeatures)
    ],
    "simulator's gradient": jax.grad(
        lambda x: sum(
            jlc.simulate(jax.random.key(0), TASK, kind([30], x), [5, 50]).gibbs_error.sum()
            for kind in (jlc.RandomFeatures, jlc.LearnedFeatures)
        )
    ),
    "optimiser": lambda x: (
        jlc.optimize(TASK, jlc.RandomFeatures([30]), x, over={"width": (1, 99)}, metric="test_error").value
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name == "simulator's gradient" else name for name in KERNELS]
)
def test_kernels_lower_for_accelerators_at_full_precision(name, float32):
    text = jax.export.export(jax.jit(KERNELS[name]), platforms=["cuda", "tpu"])(np.float32(2)).mlir_module()
    assert not re.findall(r"custom_call @\w*callback|xf64>", text)
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert [line for line in products if "HIGHEST" not in line] == []
