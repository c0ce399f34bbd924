"""The image layers, which move masks and boxes with their image."""
