"""Networks as graphs of named vertices, and trained models."""
