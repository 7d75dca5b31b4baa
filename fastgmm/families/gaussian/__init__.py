"""Gaussian components, fitted by maximum likelihood under one of the 14 covariance models."""
