"""Plain functions of posterior draws: alignment, predictions, partitions and diagnostics."""
