"""Configs of the hierarchical setting."""
