"""Model comparison, cross-validation and hyperparameter search."""
