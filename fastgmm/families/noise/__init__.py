"""Gaussians beside a component of constant density, which takes up clutter and outliers."""
