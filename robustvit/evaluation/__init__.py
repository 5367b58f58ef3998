"""Measuring robustness."""
