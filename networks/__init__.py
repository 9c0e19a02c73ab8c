"""Layers, blocks, architectures and checkpoints. Imports nothing else from the project."""
