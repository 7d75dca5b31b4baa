"""A file whose contents claim far more than it holds is refused before any memory is spent."""

import io
import json
import zipfile

import numpy as np
import pytest

from fastgmm.storage import archive


def npy(shape, n_bytes):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return member.getvalue() + bytes(n_bytes)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("members", "n_uses", "message"),
    [
        ([npy((10**6, 10**6), 8)], 1, "too short for the shape"),
        ([npy((1,), 8)], 2, "named more than once"),
        ([npy((1,), 8)] * 2, 1, "two members have one name"),
        ([npy((2**22,), 2**25)], 1, "would unpack to"),
    ],
    ids=["huge shape", "used twice", "stored twice", "compressed zeros"],
)
def test_inflated_files_are_refused(members, n_uses, message, tmp_path):
    header = {"format": "fastgmm-model", "version": 1, "values": [{"array": "a.npy"}] * n_uses}
    with zipfile.ZipFile(tmp_path / "file", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("header.json", json.dumps(header))
        for member in members:
            file.writestr("a.npy", member)
    with pytest.raises(ValueError, match=message):
        archive.read(tmp_path / "file", "model")
