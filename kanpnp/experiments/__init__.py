"""Reproduce the paper's tables and figures on any images: python -m kanpnp.experiments --help"""
