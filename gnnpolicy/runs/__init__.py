"""The stored format: a folder of safetensors, JSON and TOML. Only this knows of older releases."""
