"""The kinds of component, and what each must answer.

A *cluster* has a mean and a covariance, and a `Family` says how its rows spread around that mean. The kernel evaluates
clusters itself, since the same pass gathers their statistics.

A *background* takes the rows that belong to no cluster. It has no mean or covariance to learn, so it gives the kernel
each row's log density as an offset. It comes after the clusters, and its rows are labelled `NO_CLUSTER`. A background
has `weights` and a `center`, and answers `offsets`, `level_probabilities`, `draw`, `marginal`, `rescaled`, `mapped` and
`words`. `em/backgrounds.py` has what EM asks in order to fit one.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding
from bayesmix.mixture import noise

type Background = noise.Noise

NO_CLUSTER = -1
NO_OFFSETS = noise.NO_OFFSETS
BACKGROUND_NAME = noise.NAME


def component_name(label: int) -> str:
    """What a component is called in a table or a figure."""
    return BACKGROUND_NAME if label == NO_CLUSTER else f"cluster {label}"


def background_offsets(background: Background | None, coding: Coding | None, clusters: int, rows: Chunk) -> np.ndarray:
    """The kernel's offsets for so many `clusters` and any background."""
    return background.offsets(coding, clusters, rows) if background else NO_OFFSETS


class Gaussian:
    """Clusters whose rows are normal around their means."""

    name = "Gaussian"

    def draw_precisions(self, draw: int, n: int, rng: np.random.Generator) -> np.ndarray:
        """What each of `n` rows multiplies its cluster's precision by, (n,)."""
        return np.ones(n)

    def sentences(self) -> list[str]:
        """How the clusters depart from Gaussians."""
        return []


class StudentT(NamedTuple):
    """Clusters with heavy tails, and the `degrees` of freedom (draws,) that they share (Peel and McLachlan 2000)."""

    degrees: np.ndarray

    @property
    def name(self) -> str:
        """The family in prose."""
        return "Student-t"

    def draw_precisions(self, draw: int, n: int, rng: np.random.Generator) -> np.ndarray:
        """What each of `n` rows multiplies its cluster's precision by, (n,)."""
        return rng.chisquare(self.degrees[draw], n) / self.degrees[draw]

    def sentences(self) -> list[str]:
        """How the clusters depart from Gaussians."""
        return [f"The clusters are Student's t, with {np.median(self.degrees):.1f} degrees of freedom."]


type Family = Gaussian | StudentT
