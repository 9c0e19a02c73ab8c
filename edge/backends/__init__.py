"""The runtimes that a Detector can sit on."""
