"""Attacks, as functions from a model, images and labels to images."""
