"""Choose the search for a fit. It may run in a simpler model, which cannot overfit, and hand over its partition."""

from ..core.mixture import Mixture
from ..core.stats import ClusterStats
from ..models.covariance_models import MODELS, CovarianceModel, LowRankModel
from ..models.m_step import MStep
from .progress import SearchState
from .search import low_rank_starts, starts
from .search.candidates import fewest_rows
from .search.low_rank import LowRankSearch
from .search.sample import Sample
from .search.search import Search
from .settings import Settings


def searched_model(settings: Settings, sample: Sample) -> CovarianceModel:
    """Return the model to search in: the fit's own, unless only shrinkage lets the sample support that."""
    model = settings.model
    if not (settings.shrinkage and model.own_matrices):
        return model
    needed = 2 * settings.n_components * fewest_rows(model, sample.rows.n_features)
    return MODELS["tied"] if sample.rows.weight < needed else model


def search_for(settings: Settings, sample: Sample, state: SearchState, classes: ClusterStats | None = None) -> Search:
    """Return the search in the `searched_model`."""
    model = searched_model(settings, sample)
    kind = LowRankSearch if isinstance(model, LowRankModel) else Search
    return kind(sample, model, settings.n_components, state, classes)


def handed_over(found: Mixture, m_step: MStep, sample: Sample) -> Mixture:
    """Return the mixture in the ``m_step``'s model that has the partition of the one ``found``."""
    labels = sample.assign(found)
    stats = starts.statistics(sample, labels, len(found.means), m_step.model.scatter)
    if isinstance(m_step.model, LowRankModel):
        return low_rank_starts.from_labels(sample, labels, stats, m_step)
    return sample.with_noise(m_step.maximise(stats, None), stats)
