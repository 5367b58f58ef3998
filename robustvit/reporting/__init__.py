"""Showing results: tables, charts and the HTML page. Nothing here imports torch."""
