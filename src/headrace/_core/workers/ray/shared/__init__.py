"""A pipeline that runs in a Ray actor, and the consumers that read it."""
