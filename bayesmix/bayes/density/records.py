"""The records that the compiled Bayesian code passes around.

Every structure writes a covariance as ``volume * axes @ shape @ axes.T``. The shape has determinant one and is
the identity, diagonal or full. The axes are a rotation, and are the identity unless shape and orientation are shared
differently (EVE, VVE, EEV, VEV). Each part is either shared by all components or is a component's own.
"""

from typing import NamedTuple

from bayesmix.data.chunk import Chunk
from bayesmix.jit.compiled import Floats, Integers

IDENTITY, DIAGONAL, FULL = 0, 1, 2
FIXED_AXES, SHARED_AXES, OWN_AXES = 0, 1, 2
SYMMETRIC_DIRICHLET, DIRICHLET_PROCESS = 0, 1
CONCENTRATION, MEAN_PRECISION, DEGREES, TAIL, NOISE = range(5)


class Hyper(NamedTuple):
    """A scalar that is fixed at ``value``, or is ``learnt``: then it is ``floor`` plus a gamma variable."""

    value: float
    learnt: bool
    shape: float
    rate: float
    floor: float


class ScaledPrior(NamedTuple):
    """A fully stated model on the scale of the prepared data. All fields are values, so one compilation serves all.

    Attributes
    ----------
    slots, truncation : int
        Components that have parameters, and components among which the weight is divided. They differ only in ADVI,
        which integrates the empty ones out.
    d : int
        Columns.
    shape_kind, rotation : int
        The kind of shape, and who owns the axes.
    own_volume, own_shape : bool
        Whether each component has its own.
    partition : int
        The kind of prior on the weights. Only `bayesmix.bayes.density.weights` reads it.
    eta : float
        The LKJ parameter, or 0 for the Wishart family.
    center_degrees : float
        Degrees of freedom of the Wishart hyperprior on the typical covariance, or 0 where that is fixed.
    hyper : five Hyper
        The concentration, the mean precision, the inverse-Wishart's degrees of freedom, those of Student's t, and the
        odds of noise. Unless they are learnt, the last two are infinity and 0.
    mean : (1, d) or (truncation, d) array
        The prior mean of the component means: one for all, or each one's own.
    center : (d, d) array
        The typical covariance or its prior mean, with the same kind of shape (so along ``frame`` where axes rotate).
    frame : (d, d) array
        The axes from which angles are measured.
    rounding : (d,) array
        The variance of each column's rounding error.
    box : (2, d) array, or (2, 0)
        The centre and sides of the noise component. Its label is ``slots``.
    bounds : (variables + 1,) array
        Where each discrete variable's levels start, and then where those of the known labels do.
    named : int
        The known labels. Each has the slot of its own number.
    level_strengths : (levels,) array
        The Dirichlet prior on each variable's probabilities in each slot. It is the same for all of a variable's
        levels.
    noise_levels : (levels + 1,) array
        The noise component's log probability of each level code.
    """

    slots: int
    truncation: int
    d: int
    shape_kind: int
    rotation: int
    own_volume: bool
    own_shape: bool
    partition: int
    eta: float
    center_degrees: float
    hyper: tuple[Hyper, ...]
    mean: Floats
    center: Floats
    frame: Floats
    rounding: Floats
    box: Floats
    bounds: Integers
    named: int
    level_strengths: Floats
    noise_levels: Floats


class State(NamedTuple):
    """One value of every parameter. A shared part is repeated in every slot.

    Attributes
    ----------
    logits : (sticks,) array
        The logit of each stick's share of what the sticks before it left.
    means : (slots, d) array
    log_volumes : (slots,) array
    inverse_shapes, axes : (slots, d, d) arrays
        Densities need a shape's inverse, so that is what is kept.
    center : (d, d) array
        The typical covariance. The inverse-Wishart scale is this times the degrees of freedom.
    hyper : (5,) array
        The values of the prior's `hyper`.
    log_levels : (slots, levels) array
    """

    logits: Floats
    means: Floats
    log_volumes: Floats
    inverse_shapes: Floats
    axes: Floats
    center: Floats
    hyper: Floats
    log_levels: Floats


class Observed(NamedTuple):
    """The rows as the jump step takes them.

    Attributes
    ----------
    chunk : Chunk
        All of them, unweighted.
    filled : (n, d) array
        The same by row, with each missing or censored cell at its latest draw. The step writes to it.
    offsets : (slots, n) array, or an empty one
        The kernel's: what each row's log density has in each slot beyond its Gaussian factor. Noise has a last line.
    scales : (n,) array
        What each row multiplies its cluster's precision by: the latest draw under Student's t, and otherwise one.
    noise_log_weights : (n,) array, or an empty one without noise
        What each filled row's log weight as noise has beyond its offset; see `bayesmix.bayes.jump.noise`.
    """

    chunk: Chunk
    filled: Floats
    offsets: Floats
    scales: Floats
    noise_log_weights: Floats


class Groups(NamedTuple):
    """Sufficient statistics of the rows in each slot.

    Attributes
    ----------
    sizes, masses : (slots,) arrays
        The rows, and their summed scales, by which the other statistics are weighted.
    means : (slots, d) array
    scatters : (slots, d, d) array
        About the slot's own mean.
    levels : (slots, levels + 1) array
        The rows that have each level code.
    """

    sizes: Floats
    masses: Floats
    means: Floats
    scatters: Floats
    levels: Floats


class Modes(NamedTuple):
    """Partitions that chains have held, from which the mode jump proposes.

    In each, the last place along the clusters stands for noise.

    Attributes
    ----------
    labels : (modes, n) array
        Each row's likeliest cluster.
    shares : (modes, n, largest count + 1) array
        The membership probabilities.
    distances : (modes, n, largest count) array
        Each row's squared distance from each cluster. Only Student's t needs them, and otherwise the last size is 0.
    delegates : (modes, largest count) array
        The row that belongs most surely to each cluster, or -1 after the last cluster.
    centers : (modes, d, d) array, or an empty one
        The typical covariance.
    rarity : (n,) array
        The most, in any mode, of one over the size of each row's cluster.
    """

    labels: Integers
    shares: Floats
    distances: Floats
    delegates: Integers
    centers: Floats
    rarity: Floats


class Sweep(NamedTuple):
    """What each sweep over the labels consists of.

    Attributes
    ----------
    collapsed : bool
        Whether full covariances are integrated out as the rows move, if they are conjugate.
    power : float
        The power to which a row's conditional probabilities are raised. Only 1 leaves the posterior unchanged.
    slack : float
        What is added to the log ratio of a mode jump. Only 0 leaves the posterior unchanged.
    splits, mode_jumps : int
        The tries of each move of many labels. With no splits, the clusters also keep their slots.
    modes : Modes
    memberships : (n, slots + 1) array, or an empty one
        Each sweep adds the rows' conditional probabilities to it.
    """

    collapsed: bool
    power: float
    slack: float
    splits: int
    mode_jumps: int
    modes: Modes
    memberships: Floats


class Path(NamedTuple):
    """Where each of several jump steps ended.

    Attributes
    ----------
    vectors : (steps, size) array
    sizes : (steps, slots) array
    log_likelihoods : (steps,) array
    labels : (n,) array
        Those with which the last step ended.
    """

    vectors: Floats
    sizes: Floats
    log_likelihoods: Floats
    labels: Integers
