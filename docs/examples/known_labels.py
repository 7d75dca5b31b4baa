"""Estimate one Gaussian for each cultivar of wine, in one pass, and classify wines that the model has not seen."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import fastgmm

wine = load_wine()
names = ["alcohol", "flavanoids", "color_intensity", "proline"]
X = wine.data[:, [wine.feature_names.index(name) for name in names]]
cultivars = np.array(["cultivar A", "cultivar B", "cultivar C"])[wine.target]
X_train, X_test, y_train, y_test = train_test_split(X, cultivars, stratify=cultivars, random_state=0)

# The statistics are all that the estimates need. Those of separate batches add up.
stats = fastgmm.cluster_stats(X_train[:60], y_train[:60]) + fastgmm.cluster_stats(X_train[60:], y_train[60:])
print(f"{'':10} {'wines':>6}", *(f"{name:>16}" for name in names))
for label, count, mean in zip(stats.classes, stats.counts, stats.means, strict=True):
    print(f"{label:10} {count:6.0f}", *(f"{value:16.2f}" for value in mean))

model = fastgmm.GaussianMixture.from_stats(stats)  # the same as from_labels(X_train, y_train)
print(f"\nRight about {np.sum(model.predict_classes(X_test) == y_test)} of {len(y_test)} unseen wines")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fastgmm.plot.ellipses(model, X, columns=(0, 1), ax=left).set(xlabel=names[0], ylabel=names[1])
fastgmm.plot.density(model, X, column=3, ax=right).set(xlabel=names[3])
figure.savefig("known_labels.png")
print("Wrote known_labels.png")
