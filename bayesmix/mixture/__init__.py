"""The records, the structures, the kernel and the one predictor."""
