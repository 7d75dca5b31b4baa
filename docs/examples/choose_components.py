"""Let BIC choose the number of components and the covariance model for the iris flowers."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import fastgmm

iris = load_iris()
result = fastgmm.select(iris.data, n_components=range(1, 7), random_state=0)
print(result)

model = result.best_estimator_
labels = model.predict(iris.data)
print("\nFlowers in each component:")
for species, name in enumerate(iris.target_names):
    print(f"  {name:10}", np.bincount(labels[iris.target == species], minlength=model.n_components))

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fastgmm.plot.criterion(result, ax=left)
fastgmm.plot.ellipses(model, iris.data, columns=(0, 2), ax=right)
right.set(xlabel=iris.feature_names[0], ylabel=iris.feature_names[2])
figure.savefig("choose_components.png")
print("Wrote choose_components.png")
