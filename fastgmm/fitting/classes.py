"""The labels of a fit: which classes they name, and which component each row is held in."""

from dataclasses import replace

import numpy as np

from ..core.covariance import CannotBeFitted
from ..core.rows import Rows
from ..core.stats import Array
from ..data.dataset import Dataset
from ..data.labels import as_classes, encode, encode_as
from .family import Result

MINUS_ONE = (
    "The label -1 is ambiguous here: it may name a class, or mean that a row's class is unknown. "
    "If it is a class, rename it, for example with labels.astype(str). If it means unknown, use None or NaN."
)


def _survey(rows: Rows) -> list[tuple[list[object], int, int]]:
    """Return the classes in a chunk, how many rows have no class, and how many of those are labelled -1."""
    labels = np.asarray(rows.labels)
    classes, codes = encode(labels, minus_one_unknown=True)
    unknown = labels[codes < 0]
    n_minus_one = int(np.count_nonzero(encode(unknown)[1] >= 0))
    return [(classes.tolist(), len(unknown), n_minus_one)]


def _minus_one_may_be_a_class(classes: Array, n_components: int, fraction: float) -> bool:
    """Whether there is a component for it, and the labels are not the usual 0, 1, ... for a minority of the rows."""
    if classes.dtype.kind not in "iufb" or n_components <= len(classes):
        return False
    exactly_room = n_components == len(classes) + 1
    return bool(classes.min() < 0 or classes.tolist() == [1] or (exactly_room and fraction <= 0.5))


def with_components(
    data: Dataset, n_components: int, previous: Result | None, online: bool
) -> tuple[Dataset, Array | None]:
    """Return the data with each label replaced by its component, or by -1 if it is unknown; and the classes."""
    classes = previous.classes if previous else None
    if not data.has_labels:
        return data, classes
    found, n_unknown, n_minus_one = zip(*data.fold(_survey), strict=True)
    if classes is not None:
        ambiguous = -1 in classes.tolist()
    elif not any(found):
        return data.without_labels(), None
    elif previous and previous.bounds:
        raise CannotBeFitted(
            "Cannot continue with labels: this model was fitted without them, so its components stand for no "
            "classes. Give labels of every class from the first batch on, or fit with warm_start=False."
        )
    else:
        classes = as_classes([label for labels in found for label in labels])
        ambiguous = _minus_one_may_be_a_class(classes, n_components, sum(n_minus_one) / data.n_rows)
    if ambiguous and any(n_minus_one):
        raise CannotBeFitted(MINUS_ONE)
    if len(classes) > n_components:
        raise CannotBeFitted(
            f"labels has {len(classes)} classes, but n_components is {n_components}. "
            f"They are {np.array2string(classes, threshold=20)}; None, NaN and -1 mean unknown."
        )
    if len(classes) < n_components and not any(n_unknown) and not online:
        raise CannotBeFitted(
            f"Every row is labelled with one of {len(classes)} classes, so with n_components={n_components} the other "
            "components would stay empty. Give one component for each class, or leave some rows unlabelled."
        )
    return data.changed(lambda rows: replace(rows, labels=encode_as(np.asarray(rows.labels), classes))), classes
