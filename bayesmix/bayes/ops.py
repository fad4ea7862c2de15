"""The Op in the built-in model's graph, and the mode that users may pass to PyMC to run it without compiling."""

from bayesmix.sampling.ops import INTERPRETED, Call

__all__ = ["INTERPRETED", "Call"]
