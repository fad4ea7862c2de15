"""The built-in prior as PyMC variables, with the distributions that PyMC lacks."""
