"""How bodies are tried: the two environments, what they measure, and the policies."""
