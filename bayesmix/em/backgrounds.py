"""The backgrounds that EM can fit beside its clusters; see `mixture/components.py`.

Each has its `component` in the scaled units and its `n_parameters`. It says which rows it `starts_with`, how it is
`stretched` when the powers change, and what `lead` a search must ask of it.
"""

import numpy as np

from bayesmix.data.prepare import Data
from bayesmix.em.noise import NoiseModel
from bayesmix.em.rows import Rows
from bayesmix.mixture.forms import Form

type BackgroundModel = NoiseModel

LEAST_START = 0.01  # The least weight from which a background starts. From none at all it could never grow.


def background_model(form: Form, rows: Rows, data: Data) -> BackgroundModel | None:
    """The background of a form on these rows, if it has one."""
    return NoiseModel.of(rows, data, form.noise) if form.noise else None


def with_background(starts: np.ndarray, weight: float) -> np.ndarray:
    """Packed starts (starts, clusters, length) with a last line for a background of this `weight`, unless it is 0."""
    if not weight:
        return starts
    starts = np.pad(starts, ((0, 0), (0, 1), (0, 0)))
    starts[:, :, 0] *= 1 - weight
    starts[:, -1, 0] = weight
    return starts
