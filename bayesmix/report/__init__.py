"""The plots, which `bayesmix.plots` lists, and the HTML report."""
