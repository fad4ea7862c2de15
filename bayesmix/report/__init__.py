"""The plots, which `bayesmix.plots` lists, and the HTML report."""

from bayesmix.report.page import write_report

__all__ = ["write_report"]
