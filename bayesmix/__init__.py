"""Gaussian mixtures with 14 covariance structures, by EM and by full Bayesian inference.

The public names are listed in ``__init__.pyi`` and imported on first use, so that ``import bayesmix`` is instant
and an EM fit loads neither PyMC nor matplotlib.
"""

import lazy_loader

__version__ = "0.5.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
