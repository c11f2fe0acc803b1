"""Helpers that do not depend on the method: validation, metrics, colour, devices, progress."""
