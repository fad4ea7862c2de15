"""Checked and scaled data, the table of covariance structures, and the compiled kernel."""
