"""`export`: a policy on one robot, as an ONNX file or as C."""
