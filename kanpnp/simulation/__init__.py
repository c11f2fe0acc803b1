"""Procedural images and simulated cameras, on which the estimators are trained and tested.

Nothing here reads a photograph. Every function draws from the generator `rng` that it is given.
"""
