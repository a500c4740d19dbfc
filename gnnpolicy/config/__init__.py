"""Every setting and its default, and how a caller's are read. No torch."""
