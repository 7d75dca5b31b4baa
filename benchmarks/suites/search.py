"""The default fit: how long it takes, and how good a maximum it finds."""

import math
from statistics import mean
from typing import Any

from .cases import TABLES, WORKLOADS, scaled
from .jobs import estimator

HARD = {name: TABLES[name] for name in ("wine", "parallel cigars", "small groups among large")}
CASES = HARD | {name: WORKLOADS[name] for name in ("pixels", "textures", "descriptors-tied", "codebook")}


class DefaultFit:
    params, param_names = (list(CASES),), ("case",)
    unit = "perplexity"
    turn = 0  # picks the seeds. The regression check counts it up, so that no one seed's luck decides.

    def setup(self, name: str) -> None:
        self.case = CASES[name]
        self.n_seeds = scaled(12) if name in HARD else 1  # a rare miss shows only among several seeds
        self.X, self.unrounded = self.case.data(), self.case.unrounded()
        estimator(**self.case.model).fit(self.X)  # loads the kernels

    def fits(self) -> list[Any]:
        seeds = range(self.turn * self.n_seeds, (self.turn + 1) * self.n_seeds)
        return [estimator(random_state=seed, **self.case.model).fit(self.X) for seed in seeds]

    def time_fit(self, *_: object) -> None:
        self.fits()

    def track_perplexity(self, *_: object) -> float:
        """Return ``exp(-mean log-likelihood)``, which is positive and worse when larger, as a time is."""
        return math.exp(-mean(model.score(self.unrounded) for model in self.fits()))
