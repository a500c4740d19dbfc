"""Evolving bodies: design spaces, selection, and the policies that try bodies out."""
