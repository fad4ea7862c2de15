"""From starts to the best fit of one model, and from a grid of models to the best of them."""
