"""Benchmarks against what a competent user would write."""
