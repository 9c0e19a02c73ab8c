"""Weights that other projects wrote: upstream YOLOv7's checkpoints and torchvision's ShuffleNetV2."""
