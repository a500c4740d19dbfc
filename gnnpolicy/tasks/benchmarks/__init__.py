"""The tasks of Gymnasium and of the papers, exactly as published."""
