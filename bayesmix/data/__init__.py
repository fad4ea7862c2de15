"""The user's table as checked, transformed columns, with their labels, weights and rounding."""
