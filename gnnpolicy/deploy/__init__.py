"""A trained policy outside training: in the caller's loop, or as ONNX."""
