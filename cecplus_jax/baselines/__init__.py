"""Methods that CEC+ is compared with."""
