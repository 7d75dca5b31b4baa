"""From what users pass to data sets: validated rows in memory, in files, from functions, or on a Dask cluster."""
