"""The refusal of a model that is too large for memory."""

from types import SimpleNamespace

import numpy as np
import pytest

from fastgmm.core import memory

FULL, POOLED, DIAG = (SimpleNamespace(matrices=m, pooled=p) for m, p in [(True, False), (True, True), (False, False)])


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": "2000\n"}, 2000),
        ("0::/", {"memory.max": "max\n"}, np.inf),
        ("0::/job/step", {"job/memory.max": "3000\n", "job/step/memory.max": "max\n", "other/memory.max": "1"}, 3000),
        ("4:memory:/docker/abc\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": "4000\n"}, 4000),
        (None, {}, np.inf),
    ],
    ids=["version 2", "unlimited", "nested", "version 1", "not Linux"],
)
def test_a_containers_limit_is_read(tmp_path, groups, files, limit):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.container_limit(tmp_path) == limit


def test_the_refusal_counts_the_container_the_threads_and_the_form(monkeypatch):
    monkeypatch.setattr(memory, "container_limit", lambda: 1e9)
    with pytest.raises(MemoryError, match=r"take 0\.2 GB.*fewer components"):
        memory.check_size(100, 500, FULL, 1)
    with pytest.raises(MemoryError, match=r"n_jobs=32 about 3\.3 GB.*Lower n_jobs"):
        memory.check_size(100, 200, FULL, 32)
    memory.check_size(100, 200, FULL, 1)
    memory.check_size(100, 200, FULL, 32, n_rows=1000)
    memory.check_size(100, 500, POOLED, 32)
    memory.check_size(100, 500, DIAG, 32)
