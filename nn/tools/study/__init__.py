"""Trains several models on parts of one table, for `cross-validate`, `tune` and `select`."""
