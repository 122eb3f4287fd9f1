"""The parts of the method `unmix`."""
