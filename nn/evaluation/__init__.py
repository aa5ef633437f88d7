"""Judging tables and models: profiles, scores and metrics."""
