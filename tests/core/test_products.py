"""Products in pieces."""

import numpy as np
import pytest
from cases import assert_close

from fastgmm.core.arithmetic import product


@pytest.mark.parametrize("stack", [(), (2,)])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 5), (1001, 20, 30), (20, 1001, 30), (20, 30, 1001), (200, 201, 202)])
def test_a_product_is_the_same_in_pieces(m, k, n, stack):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(*stack, m, k)), rng.normal(size=(*stack, n, k)).mT
    assert_close(product(a, b), a @ b, 1e-13)
