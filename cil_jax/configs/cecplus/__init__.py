"""Configs of the few-shot setting."""
