"""The stored format: a folder of safetensors, JSON and TOML."""
