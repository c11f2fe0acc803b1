"""ADMM, the problem that it solves, its diagnostics, and tiling."""
