"""What every family uses: the covariance models, the ridge, the rounding, and queries of a fitted model."""
