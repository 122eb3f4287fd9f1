"""The hardware at hand: the mesh, the CPU's abilities, other hosts, signals and progress bars."""
