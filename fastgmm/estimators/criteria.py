"""The information criteria of a maximum-likelihood model."""

from typing import Any

import numpy as np

from ..core.stats import Array
from ..models import criteria
from .attributes import attributes
from .evaluation import totals
from .fixed import read_fixed
from .parameters import read_noise


class Criteria:
    """Gives the maximum-likelihood estimator `bic`, `aic` and `icl`."""

    fixed: Any
    means_: Array

    def _n_parameters(self) -> int:
        K, d = np.shape(self.means_)
        noise = hasattr(self, "noise_weight_") and (read_noise(self) or True)
        return criteria.count_parameters(attributes(self).model, K, d, *read_fixed(self.fixed, K), noise)

    def bic(self, X: Any, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return the Bayesian information criterion, ``-2 log L + p log n``. Lower is better.

        Parameters
        ----------
        X, sample_weight, error_covariance
            As for `score`, with ``X`` of shape (n, d). ``n`` is the total weight.

        Examples
        --------
        >>> round(model.bic(X))
        581
        """
        summary = totals(self, X, sample_weight, error_covariance, criterion="BIC")
        return float(criteria.bic(summary.log_likelihood, self._n_parameters(), summary.weight))

    def aic(self, X: Any, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return Akaike's information criterion, ``-2 log L + 2 p``. Lower is better.

        Parameters
        ----------
        X, sample_weight, error_covariance
            As for `score`, with ``X`` of shape (n, d).

        Examples
        --------
        >>> round(model.aic(X))
        448
        """
        summary = totals(self, X, sample_weight, error_covariance, criterion="AIC")
        return float(criteria.aic(summary.log_likelihood, self._n_parameters()))

    def icl(self, X: Any, sample_weight: Any = None, *, error_covariance: Any = None) -> float:
        """Return the integrated completed likelihood, ``BIC - 2 sum log(largest responsibility)``. Lower is better.

        Parameters
        ----------
        X, sample_weight, error_covariance
            As for `score`, with ``X`` of shape (n, d).

        Examples
        --------
        >>> round(model.icl(X))
        584
        """
        summary = totals(self, X, sample_weight, error_covariance, hard=True, criterion="ICL")
        return float(criteria.bic(summary.log_likelihood, self._n_parameters(), summary.weight))
