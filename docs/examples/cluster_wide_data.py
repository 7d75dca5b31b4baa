"""Cluster the 7 x 7 colour patches of a photo, which have 147 columns, and compare models on held-out patches."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from fastgmm import GaussianMixture

SIDE, K = 7, 6

photo = load_sample_image("china.jpg")
height, width = photo.shape[0] // SIDE, photo.shape[1] // SIDE
photo = photo[: height * SIDE, : width * SIDE]
patches = photo.reshape(height, SIDE, width, SIDE, 3).swapaxes(1, 2).reshape(height * width, -1)
rng = np.random.default_rng(0)
X = (patches + rng.uniform(-0.5, 0.5, patches.shape)).astype(np.float32)  # undo the rounding to whole numbers
held_out = rng.random(len(X)) < 0.8
print(f"{(~held_out).sum()} patches of {X.shape[1]} columns to fit, and {held_out.sum()} held out")

models = {
    "diag": GaussianMixture(K, covariance_type="diag"),
    "tied": GaussianMixture(K, covariance_type="tied"),
    "full, with shrinkage": GaussianMixture(K, shrinkage="auto"),
    "lowrank": GaussianMixture(K, covariance_type="lowrank", rank=8),
}
scores = {}
for name, model in models.items():
    scores[name] = model.set_params(random_state=0).fit(X[~held_out]).score(X[held_out])
    print(f"  {name:22} {scores[name]:8.1f} for each held-out patch")

model = models["lowrank"].reorder(np.argsort(models["lowrank"].scales_))  # from smooth to busy
labels = model.predict(X).reshape(height, width)
print("Scale of each component:", " ".join(f"{scale:.2g}" for scale in model.scales_))

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 3.4), layout="constrained")
left.imshow(photo)
left.set(title="The photo", xticks=[], yticks=[])
middle.imshow(labels, cmap="viridis")
middle.set(title="Low-rank components, from smooth to busy", xticks=[], yticks=[])
right.plot(list(scores.values()), list(scores), "o")
right.set(title="Held-out log-likelihood of a patch")
right.grid(axis="y")
figure.savefig("cluster_wide_data.png", dpi=70)
print("Wrote cluster_wide_data.png")
