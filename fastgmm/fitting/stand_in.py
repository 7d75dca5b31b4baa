"""On wide data the search runs in a simpler model, which is cheap and cannot overfit, and hands over its partition."""

from ..core.mixture import Mixture
from ..models.covariance_models import MODELS, CovarianceModel
from ..models.m_step import MStep
from .search import starts
from .search.candidates import fewest_rows
from .search.sample import Sample
from .settings import Settings


def searched_model(settings: Settings, sample: Sample) -> CovarianceModel:
    """Return the model to search in: the fit's own, unless only shrinkage lets the sample support that."""
    model = settings.model
    needed = 2 * settings.n_components * fewest_rows(model, sample.rows.n_features)
    return MODELS["tied"] if settings.shrinkage and model.own_matrices and sample.rows.weight < needed else model


def handed_over(found: Mixture, m_step: MStep, sample: Sample) -> Mixture:
    """Return the mixture in the ``m_step``'s model that has the partition of the one ``found``."""
    stats = starts.statistics(sample, sample.assign(found), len(found.means), m_step.model.scatter)
    return sample.with_noise(m_step.maximise(stats, None), stats)
