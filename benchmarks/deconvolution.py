"""Time one step of extreme deconvolution against astroML's, from the same parameters. Needs ``pip install astroML``."""

import argparse
from collections.abc import Sequence

import numpy as np

import fastgmm

from . import report, timing
from .report import against, ms, table
from .suites.cases import Case

CASES = {"goal": Case(20_000, 5, 16), "plane": Case(20_000, 2, 4), "ten": Case(5000, 10, 8)}
GOAL = 100


def compare(case: Case) -> list[object]:
    """Return the two times for a step on one thread, their ratio, and how far the two results differ."""
    from astroML.density_estimation import XDGMM

    rng, true = np.random.default_rng(0), case.data()
    roots = rng.normal(size=(*true.shape, case.d)) * 0.5 / np.sqrt(case.d)
    X, errors = true + (roots @ rng.normal(size=(*true.shape, 1)))[:, :, 0], roots @ roots.mT
    start = fastgmm.GaussianMixture.from_labels(X, case.labels())
    peer = XDGMM(start.n_components)

    def theirs() -> None:
        peer.alpha, peer.mu, peer.V = start.weights_, start.means_, start.covariances_
        peer._EMstep(X, errors)

    def ours(max_iter: int = 1) -> fastgmm.GaussianMixture:
        model = fastgmm.GaussianMixture.from_parameters(start.weights_, start.means_, start.covariances_)
        return model.set_params(tol=0, max_iter=max_iter, reg_covar=0, n_jobs=1).fit(X, error_covariance=errors)

    ours()  # compiles
    their_step, one_step_fit = timing.fastest(theirs, ours)
    (our_step,) = timing.per_iteration(ours)
    gap = np.abs(ours().covariances_ - peer.V).max() / np.abs(peer.V).max()
    return [case, ms(their_step), ms(our_step), against(their_step / our_step, GOAL), ms(one_step_fit), f"{gap:.0e}"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command."""
    args = report.arguments(argparse.ArgumentParser(description=__doc__), CASES, argv)
    timing.keep_freed_memory()
    header = ["One step", "astroML", "fastgmm", f"Times faster (goal {GOAL}x)", "A whole `fit` of one step"]
    lines = table([*header, "Covariances differ by"], (compare(CASES[name]) for name in args.names))
    report.publish(args.page, "deconvolution", lines, packages=["astroML"])
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
