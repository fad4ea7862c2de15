from .distribution import GaussianMixture as GaussianMixture
from .fit import ModelFit as ModelFit
from .fit import sample as sample
