"""Labelled datasets, and scores against them. No torch, so that calibration can use it too."""
