"""Every public name is in the API reference and has an example, which runs and gives what it shows."""

import doctest
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import matplotlib.pyplot as plt
import pytest

import fastgmm

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")


def public_names():
    """Yield each entry of the page and the members that it shows: those listed, or else all our own methods."""
    for name, options in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", PAGE, re.MULTILINE):
        yield name
        if listed := re.search(r" members: (?:false|\[(.*)\])", options):
            yield from (f"{name}.{member}" for member in re.findall(r"\w+", listed[1] or ""))
        elif inspect.isclass(cls := resolve_name(name)):
            for member, method in inspect.getmembers(cls, lambda m: inspect.isfunction(m) or inspect.ismethod(m)):
                if not member.startswith("_") and method.__module__.startswith("fastgmm."):
                    yield f"{name}.{member}"


NAMES = list(public_names())


class ShownOutput(doctest.OutputChecker):
    """An example need not show its output, which may be a long table or a plot."""

    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.fixture(scope="module")
def assumed():
    """The names that the page says its examples assume."""
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    return names


def test_the_reference_lists_every_public_name():
    exported = {f"{module.__name__}.{name}" for module in (fastgmm, fastgmm.plot) for name in module.__all__}
    assert exported <= set(NAMES)
    assert {"fastgmm.GaussianMixture.fit", "fastgmm.GaussianMixture.from_labels"} <= set(NAMES)


def test_the_bayesian_estimator_has_no_method_that_the_reference_leaves_out():
    assert {name for name in dir(fastgmm.BayesianGaussianMixture) if name[0] != "_"} <= {*dir(fastgmm.GaussianMixture)}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_example_runs(name, assumed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    example = doctest.DocTestParser().get_doctest(resolve_name(name).__doc__ or "", assumed, name, None, None)
    assert example.examples, f"{name} has no example"
    try:
        assert not doctest.DocTestRunner(ShownOutput(), verbose=False).run(example).failed
    finally:
        plt.close("all")
        fastgmm.unpatch()
