"""Find kinds of terrain in a folder of Parquet files, which is read a block at a time and never loaded whole."""

import tempfile

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from matplotlib.cbook import get_sample_data

import fastgmm

# Describe each cell of an elevation map by its height, and by the range of heights in the 9 x 9 cells around it.
elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
windows = np.lib.stride_tricks.sliding_window_view(np.pad(elevation, 4, mode="edge"), (9, 9))
table = pa.table({"elevation (m)": elevation.ravel(), "relief (m)": np.ptp(windows, axis=(2, 3)).ravel()})

with tempfile.TemporaryDirectory() as folder:
    for start in range(0, len(table), 40_000):
        pq.write_table(table.slice(start, 40_000), f"{folder}/part-{start:06}.parquet")

    source = ds.dataset(folder)  # from here on, the files could be larger than memory
    model = fastgmm.GaussianMixture(4, random_state=0).fit(source)
    print(f"Fitted {model.n_samples_seen_:,.0f} rows from {len(source.files)} files in {model.n_iter_} passes")
    print("weight", *(f"{name:>14}" for name in model.feature_names_in_))
    for weight, mean in zip(model.weights_, model.means_, strict=True):
        print(f"{weight:6.1%}", *(f"{value:14.0f}" for value in mean))

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    fastgmm.plot.ellipses(model, source, columns=("elevation (m)", "relief (m)"), ax=left)
    labels = model.predict(source)  # predict_blocks would keep even the answers out of memory

right.imshow(labels.reshape(elevation.shape), cmap="tab10", vmin=0, vmax=9, interpolation="nearest")
right.set_axis_off()
figure.savefig("fit_parquet.png")
print("Wrote fit_parquet.png")
