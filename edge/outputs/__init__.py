"""Where results go, from the text of `--output` to files, windows, pages and brokers."""
