"""Gaussian mixtures by EM and by Bayesian inference."""
