"""Lattice methods that turn part of a secret into all of it. They need the extra `lattices`."""
