"""`export`: a policy on one robot, as an ONNX file."""
