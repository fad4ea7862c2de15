from . import datasets as datasets
from .bayes.estimator import BayesianGaussianMixture as BayesianGaussianMixture
from .em.estimator import GaussianMixture as GaussianMixture
from .em.prior import ConjugatePrior as ConjugatePrior
from .em.resampling import bootstrap as bootstrap
from .em.resampling import bootstrap_lrt as bootstrap_lrt
from .em.search import select as select
from .files.fits import load as load
from .files.fits import save as save

__version__: str
