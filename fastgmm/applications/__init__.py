"""scikit-learn estimators for other tasks, made of mixtures: a classifier and an outlier detector."""
