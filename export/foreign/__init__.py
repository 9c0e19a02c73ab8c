"""Reads an ONNX file back into a network: upstream YOLOv7's exports in each of their modes, and our own."""
