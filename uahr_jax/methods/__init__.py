"""UAHR, the methods that it is compared with, and our own, one in each file."""
