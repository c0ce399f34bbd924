"""Coverage-guided fuzzing of the native parsers. Each .cpp file here is one target."""
