from . import datasets as datasets
from . import plots as plots
from . import pymc as pymc
from .analysis.job import analyze as analyze
from .analysis.result import Analysis as Analysis
from .bayes.estimator import BayesianGaussianMixture as BayesianGaussianMixture
from .comparison.combining import combine as combine
from .comparison.fits import compare as compare
from .comparison.predictive import kfold as kfold
from .comparison.predictive import loo as loo
from .comparison.structures import compare_structures as compare_structures
from .em.estimator import GaussianMixture as GaussianMixture
from .em.prior import ConjugatePrior as ConjugatePrior
from .em.resampling import bootstrap as bootstrap
from .em.resampling import bootstrap_lrt as bootstrap_lrt
from .em.search.selection import select as select
from .files.fits import load as load
from .files.fits import save as save
from .report.page import write_report as write_report
from .study.outcomes import outcome_contrasts as outcome_contrasts
from .study.outcomes import outcome_means as outcome_means
from .study.regression import membership_regression as membership_regression

__version__: str
