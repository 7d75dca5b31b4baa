"""Real data, from files that come inside installed packages. Nothing is downloaded.

Each source imports its own package, so that the seeded cases run without any of them.
"""

import math
from collections.abc import Callable
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.decomposition import PCA

Array = NDArray[Any]
Labelled = tuple[Array, Array | None]


def _some(X: Array, n: int) -> Array:
    """Return ``n`` of the rows, in a seeded random order."""
    return X[np.random.default_rng(0).choice(len(X), n, replace=False)]


def _principal_components(X: Array, d: int) -> Array:
    return PCA(d, svd_solver="covariance_eigh").fit_transform(X.astype(float))


def table(load: Callable[..., Any], n: int, d: int, K: int) -> Labelled:
    """Return the ``d`` columns that vary most in one of scikit-learn's tables, with the rows shuffled."""
    X, classes = load(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(X))[:n]
    return X[np.ix_(rows, np.sort(np.argsort(-X.var(0))[:d]))], classes[rows]


def windows(n: int, d: int, K: int) -> Labelled:
    """Return evenly spaced pixels of scikit-learn's photos if ``d`` is 3, and otherwise grey squares of ``d``."""
    photos = np.stack(datasets.load_sample_images().images)
    photos, side = (photos, 1) if d == 3 else (photos.mean(3).round(), math.isqrt(d))
    squares = sliding_window_view(photos, (side, side), axis=(1, 2))
    grid = squares.shape[:3]
    return squares[np.unravel_index(np.linspace(0, np.prod(grid) - 1, n).astype(int), grid)].reshape(n, -1), None


def large_photo(n: int, d: int, K: int) -> Labelled:
    """Return the pixels of a photo that is enlarged to ``n`` of them, with a camera's noise so that colours vary."""
    image = datasets.load_sample_images().images[0]
    side = math.isqrt(n) + 1
    rows, columns = (np.arange(side) * size // side for size in image.shape[:2])
    pixels = image[rows][:, columns].reshape(-1, 3)[:n]
    return (pixels + 2 * np.random.default_rng(0).standard_normal((n, 3), np.float32)).round().clip(0, 255), None


def textures(n: int, d: int, K: int) -> Labelled:
    """Return the brightness, slope and two curvatures at pixels of a micrograph of tissue, at ``d / 4`` scales."""
    import skimage

    grey = 255 * skimage.color.rgb2gray(skimage.data.immunohistochemistry())
    features = skimage.feature.multiscale_basic_features(grey, sigma_min=1, sigma_max=4, num_sigma=d // 4)
    return _some(features.reshape(-1, d), n), None


@cache
def _daisy_descriptors() -> Array:
    import skimage

    photos = (skimage.color.rgb2gray(getattr(skimage.data, name)()) for name in ("astronaut", "chelsea", "coffee"))
    grids = [skimage.feature.daisy(photo, step=3, rings=2, histograms=6) for photo in photos]
    return np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in grids])


def descriptors(n: int, d: int, K: int) -> Labelled:
    """Return principal components of three photos' DAISY descriptors, as for the codebook of Fisher vectors."""
    return 1000 * _principal_components(_some(_daisy_descriptors(), n), d), None


def spectra(n: int, d: int, K: int) -> Labelled:
    """Return principal components of the 200 bands of Indian Pines, an airborne spectrometer's image of farmland."""
    cube = np.load(distribution("tensorly").locate_file("tensorly/datasets/data/Indian_pines_corrected.npy"))
    return _principal_components(_some(cube.reshape(-1, cube.shape[-1]), n), d), None


def embeddings(n: int, d: int, K: int) -> Labelled:
    """Return WordLlama's vectors for the tokens of a language model. They are trained to be cut to fewer columns."""
    import safetensors.numpy

    file = distribution("wordllama").locate_file("wordllama/weights/l2_supercat_256.safetensors")
    return _some(safetensors.numpy.load_file(file)["embedding.weight"], n)[:, :d], None
