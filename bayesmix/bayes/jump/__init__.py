"""Exact moves on the labels, which change the number of clusters."""
