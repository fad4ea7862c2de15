"""`GaussianMixture`: one covariance structure and one count of components, fitted by EM."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayesmix.core.arguments import check_choice, check_components, check_integer, generator, worker_count
from bayesmix.core.notices import warn
from bayesmix.core.parallel import workers
from bayesmix.core.progress import progress_bar
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import values_of
from bayesmix.data.prepare import Data
from bayesmix.data.tables import as_pandas, check_no_response, is_dask, with_labels
from bayesmix.em.assessment import assess, cell_criteria, criteria, n_parameters
from bayesmix.em.backgrounds import LEAST_START
from bayesmix.em.fitted import FittedEstimate
from bayesmix.em.learning import EXACT, FIRST_TAIL, learn, log_start
from bayesmix.em.model import SOUND
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell, softened
from bayesmix.em.search.single import fit_cell, fit_from_parameters, with_peaks
from bayesmix.em.source import Source
from bayesmix.em.starts.given import Given, read_labels_init, read_parameters, start_from_labels
from bayesmix.em.starts.sample import METHODS
from bayesmix.em.stated import read_mixture
from bayesmix.mixture.outliers import SHARES, exceeded, simulated_cuts, surprise
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.structures import is_scale_free, resolve

_WORTH_A_SAMPLE = 500_000  # With more rows, even a lone start saves time by converging on the sample first.
_MOST_ROUNDS = 4


class _Solved(NamedTuple):
    """A fitted cell, the verdict of plain maximum likelihood, and whether a given start has numbered the components."""

    problem: Problem
    cell: Cell
    verdict: int
    numbered: bool


class GaussianMixture(FittedEstimate):
    """A Gaussian mixture fitted by maximum likelihood, or at the posterior mode.

    Missing cells (NaN) are taken as missing at random. A `category` or text column is categorical. Components are
    numbered by decreasing weight, or as in a start that is given; those of known labels come first, in their order.

    Parameters
    ----------
    n_components : int
    covariance_type : str
        One of mclust's codes (EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV, VVV; E or V for one
        column), or "spherical", "diag", "tied" or "full".
    n_init : int
        The number of starts.
    tol : float
        A run stops when the last fifth of its passes, and at least four, together add less than this to the mean
        log-likelihood.
    max_iter : int
        The most passes over the data that a run may make.
    family : {"gaussian", "t"}
        Student-t components share one learnt number of degrees of freedom.
    transform : None, "log", "power", a number, or a dict of these by column
        "power" learns a Box-Cox power for each column together with the mixture, and a number fixes it. Densities and
        criteria are those of the user's columns, and centres are then medians.
    noise : bool or float
        Whether to add a uniform component, whose rows are labelled -1. A number sets its volume.
    heaps : bool or dict
        Whether to find values on which a column's rows pile up, and treat each as a missing cell, a point mass, a floor
        or a ceiling. A dict such as ``{"income": {-9: "missing", 0: "mass"}}`` states them instead.
    prior : None, "conjugate", ConjugatePrior or dict
        A prior makes EM find the posterior mode, which exists where the likelihood is unbounded.
    reg_covar : float
        A variance that each M-step adds to every column within each component, in the user's units.
    weight_type : {"auto", "frequency", "sampling"}
        How `sample_weight` is read: as repeated rows, or as sampling weights, which are scaled to sum to the number of
        rows. "auto" reads whole numbers as frequencies and any others as sampling weights.
    init_params : str
        "auto" mixes several kinds of start. The others are "hierarchical", "kmeans", and "k-means++", for which
        "random" and "random_from_data" also stand.
    weights_init, means_init, precisions_init : arrays, optional
        A start, in scikit-learn's shapes; with a code, the precisions are (K, d, d).
    labels_init : (n,) array, optional
        A start from the rows' groups, in sorted order. NaN and -1 mark rows of no group; with `noise`, -1 marks
        noise.
    warm_start : bool
        Whether a second `fit` starts from the first one's result.
    random_state : None, int, Generator or RandomState
    n_jobs : int or None
        Threads, or workers of a configured joblib backend; -1 uses every core. The result does not depend on it.
    verbose : int
        Whether to show a progress bar over the starts.

    Attributes
    ----------
    weights_, means_, covariances_
        As in scikit-learn. With a code, `covariances_` is (K, d, d). The parameters are read-only.
    full_covariances_ : (K, d, d) array
        The covariances as matrices, whatever the `covariance_type`.
    specification_ : Specification
        The stated model. Print it.
    structure_ : str
        The structure's code.
    tail_degrees_, powers_
        The degrees of freedom, and a table of the transformed columns.
    noise_weight_ : float
        What `weights_` lack of one.
    noise_center_, noise_widths_ : (d,) arrays, or empty ones
        The noise component's box. A new row outside it is scored as if it lay on its side.
    log_likelihood_, n_parameters_, n_samples_, criteria_
        The total log-likelihood, the free parameters, the rows' total weight, and a dict of the criteria.
    weight_type_ : {"frequency", "sampling"} or None
        How the weights were read.
    converged_, status_, notes_
        Whether a sound optimum was reached; "ok" or why not; and the sentences that `fit` gave as warnings.
    n_iter_, n_starts_, n_best_starts_
        The winning start's passes over all rows, the starts tried, and those that reached the same optimum.
    """

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        *,
        n_init: int = 10,
        tol: float = 1e-10,
        max_iter: int = 1000,
        family: str = "gaussian",
        transform: Any = None,
        noise: bool | float = False,
        heaps: Any = True,
        prior: Any = None,
        reg_covar: float = 0.0,
        weight_type: str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        labels_init: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = -1,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.family = family
        self.transform = transform
        self.noise = noise
        self.heaps = heaps
        self.prior = prior
        self.reg_covar = reg_covar
        self.weight_type = weight_type
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.labels_init = labels_init
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_parameters(
        cls, weights: Any, means: Any = None, covariances: Any = None, *, level_probabilities: Any = None,
        tail_degrees: float | None = None, random_state: Any = None,
    ) -> Self:  # fmt: skip
        """A mixture with stated parameters, which predicts, samples and saves like a fitted one.

        Parameters
        ----------
        weights : (K,) array
            They must sum to one, up to the rounding of a printed table.
        means : (K, d) array or DataFrame
            A DataFrame names the columns.
        covariances : (K, d, d) array, or one matrix (d, d) for all, or variances (K, d)
        level_probabilities : DataFrame or dict, optional
            For categorical columns: a table like `level_probabilities_`, or ``{column: {level: K probabilities}}``.
        tail_degrees : float, optional
            Makes the components Student's t.
        """
        header, mixture = read_mixture(weights, means, covariances, level_probabilities, tail_degrees)
        k, d = len(mixture.weights[0]), len(header.names)
        structure = resolve("VVV", d)
        fit = cls(
            k,
            structure.code,
            family="gaussian" if tail_degrees is None else "t",
            heaps=False,
            random_state=random_state,
        )
        fit.structure_, fit.weight_type_, fit.converged_, fit.status_, fit.notes_ = structure.code, None, True, "ok", []
        fit.n_parameters_ = structure.n_parameters(k, d) + (tail_degrees is not None)
        fit.n_parameters_ += k * mixture.coding.n_parameters if mixture.coding else 0
        fit.log_likelihood_, fit.n_samples_, fit.n_iter_, fit.n_starts_, fit.n_best_starts_ = math.nan, 0.0, 0, 0, 0
        fit.rounding_ = np.zeros(d)
        fit.criteria_ = criteria(math.nan, math.nan, fit.n_parameters_, 0, 1.0)
        return fit.restore(header, mixture, simulated_cuts(mixture))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, labels: Any = None) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : (n, d) array or DataFrame, in memory or in Dask; a Series or 1-D array is one column
        y : ignored
        sample_weight : (n,) array, optional
            Frequencies or sampling weights; see `weight_type`.
        labels : (n,) array, optional
            Each row's known cluster, or a missing value. With the default `n_components` there is one for each label.
        """
        check_no_response(X, y)
        self._fit(with_labels(as_pandas(X), labels), sample_weight)
        for note in self.notes_:
            warn(note, UserWarning if self.converged_ else ConvergenceWarning)
        return self

    def _fit(self, X: Any, sample_weight: Any = None, also: Mixture | None = None) -> Self:
        """As `fit`, with no warnings, and with one more start from the parameters in `also`."""
        earlier = self.mixture_ if self.warm_start and self.__sklearn_is_fitted__() else None
        X = X if earlier is None else self.header_.select(X)
        self._forget()
        check_choice("init_params", self.init_params, METHODS)
        worker_count(self.n_jobs)
        form = self._form()
        source = Source.of(X, sample_weight, self.get_params())
        solve = partial(self._solve, source, generator(self.random_state), earlier)
        solved = solve(form.transform, FIRST_TAIL if form.family == "t" else math.inf, also)
        if solved.problem.n_learnt and solved.cell.sound:
            solved = self._learn(solve, solved, also)
        return self._adopt(solved.problem, solved.cell, solved.problem.survey, solved.verdict, solved.numbered)

    def _learn(self, solve: Callable[..., _Solved], first: _Solved, also: Mixture | None) -> _Solved:
        """Learn the powers and tails, until fresh starts under their new values find nothing better."""
        starts, logs = [first], log_start(first.problem)
        if logs is not None:
            starts.append(solve(logs, first.problem.tail, also))
            if (collinear := starts[1].problem.data.collinear) and first.problem.full and not self.prior:
                raise ValueError(collinear)
        for _ in range(_MOST_ROUNDS):
            found = (learn(start.problem, start.cell, EXACT) for start in starts if start.cell.sound)
            learnt = min(found, key=lambda one: one.criteria["bic"])
            starts = [solved := solve(learnt.mixture.powers, learnt.tail, learnt.mixture)]
            if not solved.cell.sound or cell_criteria(solved.problem, solved.cell)["bic"] > learnt.bar:
                break
        settled = solved.cell.best._replace(converged=solved.cell.best.converged and learnt.converged)
        return solved._replace(cell=replace(solved.cell, solutions=[settled]))

    def _solve(
        self,
        source: Source,
        rng: np.random.Generator,
        earlier: Mixture | None,
        powers: Any,
        tail: float,
        also: Mixture | None,
    ) -> _Solved:
        """The fit under fixed powers and tails."""
        k, n_init = check_components(self.n_components), check_integer("n_init", self.n_init)
        k = max(len(source.groups), 1) if k == 1 else k
        form = self._form()
        checked = source.input(is_scale_free(self.covariance_type), k, powers)
        data, rows = checked.data, checked.rows
        cell = Cell(resolve(self.covariance_type, data.d), k)
        given, labels = self._read_start(source.X, data, k, earlier)
        options = {name: getattr(self, name) for name in ("prior", "tol", "max_iter", "reg_covar")}
        problem = Problem(checked, k, not cell.structure.diagonal, rng, form=form, tail=tail, **options)
        count = n_init if k > 1 and labels is None and given.means is None and self.init_params != "hierarchical" else 1
        problem.check_memory(count + 3, k)
        diagonal = cell.structure.diagonal
        if labels is not None:
            groups, share_in_none = labels
            background_weight = max(share_in_none, LEAST_START) if form.has_background else 0.0
            starts = start_from_labels(data, groups, background_weight, diagonal)
        elif given.means is not None:
            starts = problem.starts.around(given.means, diagonal)
        else:
            starts = problem.starts.make(k, count, diagonal, rng, self.init_params)
        starts = given.override(softened(problem, starts, k), k, problem.packing)
        numbered = labels is not None or any(part is not None for part in given)
        if given.means is not None:
            return _Solved(problem, *fit_from_parameters(problem, cell, starts[0], self.n_jobs), numbered)
        if also is not None:
            starts = np.concatenate([Given.of(also, data).override(starts[:1], k, problem.packing), starts])
        on_sample = labels is None and k > 1 and (count > 1 or rows.count > _WORTH_A_SAMPLE)
        with workers(self.n_jobs) as mapper, progress_bar("EM starts", len(starts), bool(self.verbose)) as advance:

            def counted(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
                for result in mapper(function, items):
                    advance()
                    yield result

            cell, verdict = fit_cell(problem, cell, starts, on_sample, counted, self.n_jobs)
        if count > 1 and not numbered and also is None:
            cell = with_peaks(problem, cell, self.n_jobs)
        return _Solved(problem, cell, verdict, numbered)

    def _read_start(
        self, X: Any, data: Data, k: int, earlier: Mixture | None
    ) -> tuple[Given, tuple[np.ndarray, float] | None]:
        """The parameters and labels that the user gave to start from."""
        if earlier is not None:
            if earlier.means.shape[1:] != (k, data.d):
                raise ValueError("warm_start needs the same columns and n_components as the earlier fit.")
            return Given.of(earlier, data), None
        parameters = self.weights_init, self.means_init, self.precisions_init
        given = read_parameters(*parameters, self.covariance_type, k, self._form().has_background, data)
        if self.labels_init is None:
            return given, None
        if is_dask(X):
            raise ValueError("labels_init cannot be used with a Dask collection. Give means_init.")
        return given, read_labels_init(self.labels_init, X, data, k)

    def _adopt(self, problem: Problem, cell: Cell, survey: Chunk, verdict: int = SOUND, numbered: bool = False) -> Self:
        """Take a fitted cell's best solution, whose order is kept if it is `numbered`.

        `survey` holds rows that stand for the fitted ones, and `verdict` is that of plain maximum likelihood.
        """
        best, mixture = cell.best, problem.mixture(cell.best.mixture, cell.k)
        data, names = problem.data, mixture.names
        order = np.arange(cell.k) if numbered else np.lexsort([*mixture.means[0].T[:1], -mixture.weights[0]])
        named = [names.index(name) for name in data.header.groups]
        mixture = mixture.take(slice(None), [*named, *(k for k in order if k not in named)]).in_users_units(
            data.transform
        )
        self.structure_, self.weight_type_ = cell.structure.code, problem.weighting.reading
        self.log_likelihood_, self.n_samples_ = problem.log_likelihood(best.log_likelihood), problem.n
        self.n_parameters_, self.criteria_ = n_parameters(problem, cell), cell_criteria(problem, cell)
        self.n_iter_, self.n_starts_, self.n_best_starts_ = best.passes, cell.n_starts, max(cell.n_best_starts, 1)
        self.rounding_ = np.zeros(data.d) if cell.mode == "plain" else data.resolution
        self.status_, self.notes_ = assess(problem, cell, verdict)
        self.converged_, values = self.status_ == "ok", values_of(survey, data.transform, data.coding)
        return self.restore(
            data.header, mixture, exceeded(surprise(mixture, mixture, values), SHARES, survey.arrays()[1])
        )
