"""Which bodies are tried next: truncation selection, CMA-ES, and a fitness predictor."""
