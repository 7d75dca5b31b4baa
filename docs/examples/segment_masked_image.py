"""Segment the pixels inside a mask, at the image's own bit depth, into a label image and a probability map."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from PIL import Image
from scipy import ndimage

import fastgmm


def read(path):
    """Return the values in a file as they are stored: (height, width), or (height, width, channels)."""
    if Path(path).suffix == ".npy":
        return np.load(path)
    with Image.open(path) as file:
        if len(file.getbands()) > 1 and ";16" in str(file.tile):
            raise ValueError(f"Pillow would cut the channels of {path} to 8 bits; save the array as .npy instead")
        if getattr(file, "n_frames", 1) > 1:
            raise ValueError(f"{path} has several frames; save them as .npy, with the channels last")
        return np.asarray(file)


def sample_scan():
    """Return matplotlib's MRI slice, which has 16 bits for each pixel, and a mask of what was measured in the head."""
    with cbook.get_sample_data("s1045.ima.gz") as file:
        scan = np.frombuffer(file.read(), "<u2").reshape(256, 256)
    return scan, ndimage.binary_fill_holes(ndimage.binary_closing(scan > 4000, iterations=4)) & (scan > 0)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("image", nargs="?", help="an image file or .npy array (default: matplotlib's MRI slice)")
parser.add_argument("-m", "--mask", help="an image or .npy array that is not zero at the pixels to segment")
parser.add_argument("-k", "--components", type=int, default=5, help="how many segments (default: %(default)s)")
parser.add_argument("-o", "--output", default="segments", help="how the files' names begin (default: %(default)s)")
args = parser.parse_args()
K = args.components
try:
    image, mask = (read(args.image), None) if args.image else sample_scan()
    if args.mask:
        mask = np.atleast_3d(read(args.mask))[..., :3].any(axis=2)  # a fourth channel is opacity
    if image.ndim not in (2, 3) or not 1 <= K <= 255:
        raise ValueError("the image must have two or three axes, and --components must be from 1 to 255")
    if mask is not None and mask.shape != image.shape[:2]:
        raise ValueError(f"the mask has shape {mask.shape}, but the image has {image.shape[:2]}")
    image = np.atleast_3d(image)
    mask = np.isfinite(image).all(axis=2) & (True if mask is None else mask)
    if mask.sum() <= K:
        raise ValueError(f"the mask has {mask.sum()} pixels, too few for {K} components")

    pixels = image[mask]  # (n, channels), in the file's own type: there is no need to convert or rescale
    model = fastgmm.GaussianMixture(K, random_state=0).fit(pixels)
except (OSError, ValueError) as error:
    parser.error(str(error))
model = model.reorder(np.argsort(model.means_.sum(axis=1)))  # from dark to bright
print(f"{len(pixels):,} pixels of {image.dtype}, from {pixels.min()} to {pixels.max()}\n\n{model.summary()}\n")

labels = np.zeros(mask.shape, np.uint8)  # 0 is outside the mask, and component k has the label k + 1
labels[mask] = model.predict(pixels) + 1
probabilities = np.full((K, *mask.shape), np.nan, np.float32)
probabilities[:, mask] = model.predict_proba(pixels).T

label_image = Image.fromarray(labels)
label_image.putpalette(np.linspace(0, 255, K + 1).astype(np.uint8).repeat(3).tobytes())  # shown from black to white
label_image.save(f"{args.output}_labels.png")
first, *others = map(Image.fromarray, probabilities)
first.save(f"{args.output}_probabilities.tif", save_all=True, append_images=others)  # a page for each component

figure, axes = plt.subplots(1, 4, figsize=(15, 3.9), layout="constrained")
axes[0].imshow(image.mean(axis=2), cmap="gray")
axes[0].contour(mask, [0.5], colors="gold", linewidths=0.8)
fastgmm.plot.density(model, pixels, ax=axes[1]).set(xlabel="value of the first channel")
axes[1].locator_params(axis="x", nbins=5)
colours = np.array([(1, 1, 1, 1), *plt.colormaps["tab10" if K <= 10 else "turbo"].resampled(max(K, 10))(range(K))])
axes[2].imshow(colours[labels], interpolation="nearest")
figure.colorbar(axes[3].imshow(probabilities.max(axis=0), vmin=1 / K, vmax=1))
for ax, title in zip(axes, ["Image and mask", "Pixels in the mask", "Labels", "Probability of the label"], strict=True):
    ax.set_title(title)
    ax.axison = ax is axes[1]
figure.savefig(f"{args.output}.png", dpi=90)
print(f"Wrote {args.output}_labels.png, {args.output}_probabilities.tif, and the picture {args.output}.png")
