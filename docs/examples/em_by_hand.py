"""Run EM by hand on the petals of irises, draw each step, and arrive where `fit` does."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logsumexp
from sklearn.datasets import load_iris

import fastgmm
from fastgmm import GaussianMixture

X = load_iris().data[:, 2:]  # length and width
K = 3


def m_step(resp):
    """Estimate each component from the rows. ``resp[i, k]`` is component k's responsibility for row i."""
    counts = resp.sum(axis=0)
    means = resp.T @ X / counts[:, None]
    covariances = [(resp[:, k] * (X - means[k]).T) @ (X - means[k]) / counts[k] for k in range(K)]
    return counts / len(X), means, np.array(covariances)


def e_step(weights, means, covariances):
    """Return the responsibilities, by Bayes' rule, and the log-likelihood of the parameters."""
    joint = np.log(weights) + fastgmm.log_density(X, means, covariances)  # log p(row, component)
    total = logsumexp(joint, axis=1, keepdims=True)  # log p(row)
    return np.exp(joint - total), total.sum()


# With known assignments, the estimates are just each group's weight, mean and covariance. These are a poor guess.
guess = np.digitize(X[:, 0], [3.9, 5.4])
assignments = [np.eye(K)[guess]]
estimates, log_likelihoods = [], []

# EM takes turns: estimates from assignments, and soft assignments from estimates. The likelihood never falls.
while len(log_likelihoods) < 2 or log_likelihoods[-1] - log_likelihoods[-2] > 1e-9:
    estimates.append(m_step(assignments[-1]))
    resp, log_likelihood = e_step(*estimates[-1])
    assignments.append(resp)
    log_likelihoods.append(log_likelihood)

# fastgmm does both steps in one pass over the rows, and never holds `resp`.
model = GaussianMixture.from_labels(X, guess, reg_covar=0, tol=1e-12, max_iter=1000).fit(X)
assert np.allclose(model.means_, estimates[-1][1], atol=1e-3)
print(f"By hand: log-likelihood {log_likelihoods[0]:.3f} at first, {log_likelihood:.3f} after {len(estimates)} steps")
print(f"By fit:  log-likelihood {model.score(X) * len(X):.3f}")

figure, axes = plt.subplots(2, 4, figsize=(14, 7), layout="constrained")
panels = [  # a title, the estimates that are drawn, and the assignments that colour the rows
    ("1. Assignments, by a guess", None, 0),
    ("2. M-step: estimates from those", 0, 0),
    ("3. E-step: soft assignments", 0, 1),
    ("4. M-step: new estimates", 1, 1),
    ("5. E-step again", 1, 2),
    ("6. After 10 steps of each", 9, 10),
    (f"7. Converged, after {len(estimates)}", -1, -1),
]
for ax, (title, estimate, assignment) in zip(axes.flat, panels, strict=False):
    if estimate is None:
        ax.scatter(*X.T, s=16, c=plt.colormaps["tab10"](guess), alpha=0.6, linewidths=0)
    else:
        current = GaussianMixture.from_parameters(*estimates[estimate])
        fastgmm.plot.ellipses(current, X, resp=assignments[assignment], ax=ax).get_legend().remove()
    ax.set(title=title, xlabel="petal length (cm)", ylabel="petal width (cm)", xlim=(-1, 7.5), ylim=(-0.6, 3))
axes[1, 3].plot(np.arange(1, len(estimates) + 1), log_likelihoods, marker=".", color="0.2")
axes[1, 3].set(title="Every step raises the likelihood", xlabel="step", xscale="log", ylabel="log-likelihood")
figure.savefig("em_by_hand.png", dpi=90)
print("Wrote em_by_hand.png")
