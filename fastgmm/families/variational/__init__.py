"""Gaussians with conjugate priors, fitted by variational inference."""
