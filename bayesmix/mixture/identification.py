"""Whether the answers to some categorical columns can determine the parameters of so many latent classes.

They can, near almost any parameters, if the map from those to the probabilities of the answer patterns has full rank
(Goodman 1974). Counting is not enough: three classes on four binary items have 14 parameters for 15 free patterns, and
rank 13. Beside a numeric column the question does not arise, since a Gaussian mixture is always identified.
"""

import math
from functools import cache

import numpy as np

from bayesmix.core.display import counted
from bayesmix.data.coding import Coding

NOT_IDENTIFIED = "not identified"
_MOST_RANKED = 300  # Parameters. Beyond this, counting them alone decides.


def _jacobian(sizes: tuple[int, ...], classes: int, points: int) -> np.ndarray:
    """The derivatives of some random linear combinations of the patterns' probabilities, at random parameters."""
    rng = np.random.default_rng(0)
    contrasts = [rng.standard_normal((points, size)) for size in sizes]
    factors = [contrast @ rng.standard_normal((contrast.shape[1], classes)) for contrast in contrasts]
    products = np.prod(factors, axis=0)
    blocks = [
        ((products / factor)[:, :, None] * contrast[:, None]).reshape(points, -1)
        for factor, contrast in zip(factors, contrasts, strict=True)
    ]
    jacobian = np.hstack(blocks)
    return jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True)


@cache
def is_identified(sizes: tuple[int, ...], classes: int) -> bool:
    """Whether variables with these numbers of levels identify so many classes."""
    if classes <= 1 or len(sizes) >= 2 * math.ceil(math.log2(classes)) + 1:  # Allman, Matias and Rhodes (2009)
        return True
    sizes = tuple(min(size, classes) for size in sizes)  # The classes' probabilities span no more dimensions.
    parameters = classes * (1 + sum(size - 1 for size in sizes))  # With the total weight as one more
    if parameters > math.prod(sizes):
        return False
    if parameters > _MOST_RANKED:
        return True
    return bool(np.linalg.matrix_rank(_jacobian(sizes, classes, parameters + 20), rtol=1e-10) == parameters)


def identification_problem(coding: Coding | None, classes: int) -> str:
    """Why so many classes of these columns are not identified, with the remedy; empty if they are.

    A class that has a known label is identified by its own rows.
    """
    if coding is None or coding.header.names:
        return ""
    shares = np.split(coding.shares, coding.bounds[1:])[:-1]
    sizes = tuple(size for size in map(np.count_nonzero, shares) if size > 1)
    named = len(coding.header.groups)
    if is_identified(sizes, classes - named):
        return ""
    most = named + max(count for count in range(1, classes - named) if is_identified(sizes, count))
    return (
        f"{classes} latent classes are not identified by {counted(len(sizes), 'categorical column')} with so few "
        f"levels: many different parameters fit equally well. Use at most {most}, or add columns."
    )
