"""Parsing extended XYZ, as the programs of the field write it."""
