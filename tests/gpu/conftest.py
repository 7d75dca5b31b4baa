"""These tests need PyTorch. They use a real GPU if there is one, and otherwise the stand-in of `card.py`."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Idle threads spin, beside the other test processes."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture
def card(monkeypatch):
    """The record of the stand-in, which takes the place of any real GPU."""
    from card import install

    return install(monkeypatch)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        request.getfixturevalue("card")
    return request.param
