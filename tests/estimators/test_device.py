"""The choice of a backend and a device, as far as it needs no PyTorch. `tests/gpu` has the rest."""

import subprocess
import sys

import pytest
from cases import groups

from fastgmm import GaussianMixture, cluster_stats

X, Y = groups(100, 2, 2)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"device": "gpu"}, "device must be"),
        ({"device": "mps"}, "device must be"),
        ({"device": 0}, "device must be"),
        ({"device": "cuda", "backend": "numpy"}, "runs only on the CPU"),
    ],
)
def test_a_device_that_cannot_be_meant_is_refused(params, message):
    for call in (GaussianMixture(2, **params).fit, lambda rows: cluster_stats(rows, Y, **params)):
        with pytest.raises(ValueError, match=message):
            call(X)


def test_pytorch_is_imported_only_to_fit_on_it_and_a_model_answers_without_it():
    script = """
import sys

class NoTorch:
    def find_spec(name, path=None, target=None):
        if name == "torch":
            print("asked")
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoTorch)
import numpy, fastgmm
X = numpy.random.default_rng(0).normal(size=(50, 2))
model = fastgmm.GaussianMixture().fit(X)
print(score := model.score(X))
try:
    model.set_params(device="cuda").fit(X + 1)
except ImportError as error:
    print(error)
print(model.score(X) == score)
"""
    score, asked, error, *_, same = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert float(score) < 0 and asked == "asked" and "pip install torch" in error and same == "True"
