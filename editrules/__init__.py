"""Bayesian editing and imputation of survey data."""

import lazy_loader

__version__ = "0.3.0"

# The names in `__init__.pyi` load on first use, so that the command's help and the API start without numba or cvxpy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
