"""What all samplers share, for the built-in model and for a user's own."""
