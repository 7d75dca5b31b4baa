"""The pause of the garbage collector."""

import gc
import os

import pytest

from fastgmm.core.runtime import collection_paused


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_ends_after_an_error_and_in_a_forked_child():
    with pytest.raises(KeyError), collection_paused():
        if not (child := os.fork()):
            os._exit(gc.isenabled())
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def test_a_collector_that_was_off_stays_off():
    gc.disable()
    try:
        with collection_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
