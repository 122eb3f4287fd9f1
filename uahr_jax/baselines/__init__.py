"""Methods that UAHR is compared with."""
