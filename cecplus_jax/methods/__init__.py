"""CEC+ and the methods that it is compared with, one in each file."""
