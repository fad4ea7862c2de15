"""The kinds of column, and of cell within a column. `base.Kind` has the questions that each answers."""
