"""Backbones, and the encoder that feeds them."""
