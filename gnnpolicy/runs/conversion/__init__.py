"""Converts what older releases stored, in memory, as a run is opened."""
