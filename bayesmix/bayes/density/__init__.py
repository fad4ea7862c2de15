"""The parameters and their prior, as compiled code with exact gradients."""
