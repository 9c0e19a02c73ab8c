"""Cameras, streams and files, from the text of `--source` to pictures."""
