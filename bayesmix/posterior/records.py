"""Posterior draws of a mixture, as plain arrays."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd


class Draws(NamedTuple):
    """Draws from all chains, in the user's units.

    Attributes
    ----------
    weights : (draws, components) array
    means : (draws, components, d) array
    covariances : (draws, components, d, d) array
    sizes : (draws, components) array
        The number of fitted rows in each component. A cluster is a component with at least one.
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, posterior: Any) -> Self:
        """From an ArviZ posterior group, with its chains joined."""
        arrays = [posterior[name].to_numpy() for name in cls._fields]
        return cls(*(array.reshape(-1, *array.shape[2:]) for array in arrays))

    @property
    def counts(self) -> np.ndarray:
        """The number of clusters in each draw."""
        return (self.sizes > 0).sum(axis=1)

    def take(self, draws: Any, components: Any = slice(None)) -> Self:
        """Some of the draws, and some of their components."""
        return type(self)(*(array[draws, components] for array in self))

    def thinned(self, most: int) -> Self:
        """At most ``most`` draws, evenly spaced."""
        return self.take(np.linspace(0, len(self.weights) - 1, min(most, len(self.weights))).astype(int))


def count_probabilities(counts: np.ndarray) -> pd.Series:
    """The share of draws with each number of clusters, from the smallest drawn to the largest."""
    tally = np.bincount(counts.ravel())[counts.min() :]
    index = pd.Index(np.arange(counts.min(), counts.max() + 1), name="n_clusters")
    return pd.Series(tally / counts.size, index, name="probability")
