"""A run or a sweep from its first check to its report."""
