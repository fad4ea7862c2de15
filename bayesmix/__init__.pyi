from . import datasets as datasets
from .bayes.estimator import BayesianGaussianMixture as BayesianGaussianMixture
from .em.estimator import GaussianMixture as GaussianMixture
from .em.search import select as select

__version__: str
