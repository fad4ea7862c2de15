"""What follows the clustering: outcomes and covariates, without the bias of assigning the rows first."""
