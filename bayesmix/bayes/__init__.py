"""The Bayesian mixture: priors, the PyMC model, NUTS with its jump step, ADVI and the estimator."""
