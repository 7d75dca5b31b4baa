"""Gaussians for wide rows: one shared matrix, scaled, plus a part of low rank for each component."""
