"""From a checkpoint or a foreign file to a verified ONNX model."""
