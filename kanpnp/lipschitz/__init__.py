"""Lipschitz bounds of KAN edges, networks and image denoisers. docs/theory.md has the proofs."""
