"""Cluster the colours of a photo, and paint each pixel with the mean colour of its component."""

import argparse
import time

import numpy as np
from sklearn.datasets import load_sample_image

from fastgmm import GaussianMixture

try:
    from PIL import Image, ImageOps
except ImportError:
    raise SystemExit('This needs Pillow: run `pip install pillow`, or install fastgmm\'s "examples" extra.') from None


def read_photo(path):
    """Return upright 8-bit RGB pixels of shape (height, width, 3). Transparent parts become white."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # deep grey, which Pillow would clip to white
        grey = np.nan_to_num(np.asarray(image, float))
        image = Image.fromarray(np.uint8(255 * (grey - grey.min()) / (np.ptp(grey) or 1)))
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photo", nargs="?", help="an image file (default: scikit-learn's china.jpg)")
parser.add_argument("-k", "--components", type=int, default=8, help="how many colours (default: %(default)s)")
parser.add_argument("-o", "--output", default="segment_photo.png", help="the picture to write (default: %(default)s)")
args = parser.parse_args()
try:
    photo = read_photo(args.photo) if args.photo else load_sample_image("china.jpg")
except (OSError, Image.DecompressionBombError) as error:
    parser.error(f"cannot read the photo: {error}")
pixels = photo.reshape(-1, 3)  # uint8 is fine as it is
if not 1 <= args.components <= min(256, len(pixels) - 1):
    parser.error(f"--components must be from 1 to 256, and fewer than the photo's {len(pixels):,} pixels")

print("Loading the kernels ...", end=" ", flush=True)
start = time.perf_counter()
GaussianMixture(args.components, tol=1.0, random_state=0).fit_predict(np.resize(pixels[::29], (20_000, 3)))
print(f"{time.perf_counter() - start:.1f} s")

start = time.perf_counter()
model = GaussianMixture(args.components, random_state=0)
labels = model.fit_predict(pixels)
seconds = time.perf_counter() - start
print(f"Clustered {len(pixels):,} pixels in {seconds:.3f} s ({model.n_iter_} passes of EM)\n")

palette = model.means_.round().astype(np.uint8)
spreads = np.sqrt(np.diagonal(model.covariances_, axis1=1, axis2=2))
print("component  weight   mean R   G   B   standard deviations")
for k in np.argsort(-model.weights_):
    mean, spread = "".join(f"{v:4d}" for v in palette[k]), "".join(f"{v:6.1f}" for v in spreads[k])
    print(f"{k:9d} {model.weights_[k]:7.1%}     {mean}  {spread}")

try:
    Image.fromarray(np.hstack([photo, palette[labels].reshape(photo.shape)])).save(args.output)
except (OSError, ValueError) as error:
    parser.error(f"cannot write {args.output}: {error}")
print(f"\nWrote {args.output}: the photo, and its segments")
