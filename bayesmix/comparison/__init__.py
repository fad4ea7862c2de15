"""Fits side by side: matched clusters, agreement, parameters and predictive fit."""
