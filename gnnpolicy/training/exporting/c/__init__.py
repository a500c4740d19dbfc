"""An exported ONNX model as C99: a source file and its header."""
