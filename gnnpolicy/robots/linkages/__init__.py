"""Rods, four-bars, gears and differentials: joints that constraints tie to motors."""
