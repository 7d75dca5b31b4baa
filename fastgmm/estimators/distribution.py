"""A fitted estimator as a probability distribution: draws from it, and the probabilities and quantiles of a column."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..core.stats import Array
from ..data.conversion import as_numbers
from ..data.frames import is_frame
from ..models import queries
from ..models.univariate import Univariate
from .attributes import attributes
from .columns import column_positions


def column_distribution(model: Any, column: Any) -> tuple[int, Univariate]:
    """Return the position of one column, and its distribution under the model."""
    components = attributes(model).point_estimate()
    if len(positions := column_positions(model, column)) != 1:
        raise ValueError(f"column must be one column, got {column!r}.")
    return positions[0], Univariate.of(components, positions[0])


def _of_one_column(values: Any, name: str) -> Array:
    array = as_numbers(values, name).astype(np.float64)
    if is_frame(values) and array.shape[1] > 1:
        raise ValueError(f"{name} must hold values for one column, but it is a frame of {array.shape[1]} columns.")
    return array


class Distribution:
    """The methods that need no data."""

    random_state: Any

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> tuple[Array, Array]:
        """Draw rows from the model.

        Parameters
        ----------
        n_samples : int
        random_state : int or RandomState, optional
            The default is the model's own, so a seeded model draws the same rows each time.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            Grouped by component.
        y : ndarray of shape (n_samples,)
            The component of each row, or -1 for noise.

        Examples
        --------
        >>> rows, components = model.sample(100, random_state=1)
        """
        mixture = attributes(self).to_draw_from()
        if n_samples < 1:
            raise ValueError(f"Invalid value for 'n_samples': {n_samples}. The sampling requires at least one sample.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        return queries.draw(mixture, n_samples, rng)

    def cdf(self, x: Any, column: int | str = 0) -> Any:
        """Return the probability that a column is no greater than ``x``: its cumulative distribution function.

        Parameters
        ----------
        x : float or array-like
            NaN gives NaN.
        column : int or str, default=0
            A position or a name.

        Returns
        -------
        float, or ndarray shaped as ``x``

        Examples
        --------
        >>> above_six = 1 - model.cdf(6.0, column=2)
        """
        distribution, values = column_distribution(self, column)[1], _of_one_column(x, "x")
        return distribution.cdf(values.ravel()).reshape(values.shape)[()]

    def quantile(self, p: Any, column: int | str = 0) -> Any:
        """Return the value below which a column falls with probability ``p``: the inverse of `cdf`.

        Parameters
        ----------
        p : float or array-like
            From 0 to 1, which give minus and plus infinity. NaN gives NaN.
        column : int or str, default=0
            A position or a name.

        Returns
        -------
        float, or ndarray shaped as ``p``

        Examples
        --------
        >>> low, median, high = model.quantile([0.025, 0.5, 0.975], column=2)
        """
        distribution, values = column_distribution(self, column)[1], _of_one_column(p, "p")
        if (outside := values[(values < 0) | (values > 1)]).size:
            raise ValueError(f"p must hold probabilities from 0 to 1, but it has {outside[0]}.")
        return distribution.quantile(values.ravel()).reshape(values.shape)[()]
