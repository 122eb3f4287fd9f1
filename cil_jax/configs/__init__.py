"""Shipped configs: one file for each, in a folder for each setting."""
