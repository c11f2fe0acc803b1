"""Helpers for the notebooks: image plots, sliders and exercise checks."""

from kanpnp.teaching.plotting import draw, show
from kanpnp.teaching.sliders import explore

__all__ = ["draw", "explore", "show"]
