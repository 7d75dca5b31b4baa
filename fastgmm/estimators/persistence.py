"""Save a model's parameters and fitted attributes, and check them when they come back."""

from collections.abc import Sequence
from typing import Any

from . import archive


def write_model(model: Any, path: archive.PathLike) -> None:
    """Write a fitted ``model``."""
    model._check_state()
    parameters = {name: getattr(model, name) for name in model._parameter_constraints}
    if isinstance(parameters.get("fixed"), set | frozenset):
        parameters["fixed"] = tuple(sorted(parameters["fixed"]))
    content = {"estimator": model._stock.__name__, "parameters": parameters, "attributes": model._fitted_attributes()}
    archive.write(path, "model", content)


def read_model(path: archive.PathLike, classes: Sequence[type]) -> Any:
    """Read a model that is one of ``classes``."""
    content = archive.read(path, "model")
    with archive.blaming(path, "is inconsistent"):
        model = {cls.__name__: cls for cls in classes}[content["estimator"]](**content["parameters"])
        if strangers := set(content["attributes"]) - {*model._shared_attributes, *model._own_attributes}:
            raise ValueError(f"unknown attributes {sorted(strangers)}")
        vars(model).update(content["attributes"])
        model._check_state()
    return model
