"""The layers for text, categories and numbers."""
