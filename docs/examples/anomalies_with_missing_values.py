"""Learn what benign tumours look like from rows with missing values, and flag the rows that look different."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import fastgmm

cancer = load_breast_cancer()
names = ["worst radius", "worst concave points", "worst texture", "worst smoothness", "radius error"]
X = cancer.data[:, [list(cancer.feature_names).index(name) for name in names]]
benign = cancer.target == 1

# The data are complete, so blank a fifth of the values at random.
rng = np.random.default_rng(0)
X[rng.random(X.shape) < 0.2] = np.nan
train = benign & (rng.random(len(X)) < 0.6)
print(f"Fitting {train.sum()} benign rows, of which {np.isnan(X[train]).any(axis=1).sum()} have missing values")
model = fastgmm.GaussianMixture(2, missing="marginalize", random_state=0).fit(X[train])

# Densities of rows that lack different values cannot be compared. Tail probabilities can.
tail = model.tail_probability(X, n_draws=20_000)
groups = {"unseen benign": benign & ~train, "malignant": ~benign}
for name, rows in groups.items():
    print(f"Flagged at the 1% level: {np.sum(tail[rows] < 0.01)} of {rows.sum()} {name} rows")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fastgmm.plot.ellipses(model, X[train], ax=left).set(xlabel=names[0], ylabel=names[1])
flagged = left.scatter(*X[tail < 0.01, :2].T, s=14, color="tab:red", marker="x", linewidths=0.8)
left.legend([flagged], ["flagged"])
for (name, rows), colour in zip(groups.items(), ["tab:blue", "tab:red"], strict=True):
    right.hist(tail[rows], np.geomspace(4e-5, 1, 23), color=colour, alpha=0.6, label=name)
right.axvline(0.01, color="0.2", linestyle="--")
right.set(xscale="log", xlabel="tail probability", ylabel="rows")
right.legend()
figure.savefig("anomalies_with_missing_values.png")
print("Wrote anomalies_with_missing_values.png")
