"""A kernel can use only what it declares, and a program holds only what its kernels declare."""

import numba
import pytest

from fastgmm.backends.numba import loader
from fastgmm.backends.numba.kernels import declaration, tiles
from fastgmm.backends.numba.kernels.declaration import Variable, define, kernel
from fastgmm.backends.numba.kernels.variables import Sizes
from fastgmm.backends.numba.program import Program, Runner
from fastgmm.core.rows import DOUBLE


def reads_what_it_did_not_declare(s):
    s.score[0] = s.joint[0]


def writes_an_array_that_it_only_reads(s):
    s.scale[0] = 1


def writes_a_number_that_it_only_reads(s):
    s.size = 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (reads_what_it_did_not_declare, "does not declare joint"),
        (writes_an_array_that_it_only_reads, "read-only"),
        (writes_a_number_that_it_only_reads, "read-only"),
    ],
)
def test_a_kernel_that_oversteps_does_not_compile(body, message, monkeypatch):
    def trespasser():
        return body

    monkeypatch.setattr(declaration, "KERNELS", [])
    step = kernel(reads="scale size", writes="score")(trespasser)()
    with pytest.raises((TypeError, numba.errors.NumbaError), match=message):
        loader.compiled(step, "float64")


def test_a_name_has_one_meaning():
    with pytest.raises(ValueError, match="joint"):
        define(joint=Variable("number", "int64"))


def test_a_program_lays_out_only_what_its_kernels_declare():
    program = Program(Sizes(DOUBLE, d=3, K=5, tile=384), [tiles.weigh()])
    assert "row_weights" in program.arrays
    assert not {"joint", "strips", "means"} & program.arrays.keys()
    with pytest.raises(AttributeError):
        Runner(program).state.floor = 0
