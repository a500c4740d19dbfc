"""Evolving bodies: design spaces, selection, and the controllers that try bodies out."""
