"""Training: the master and workers of the `nn` application."""
