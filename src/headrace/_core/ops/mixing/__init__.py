"""Mixing datasets in exact proportions, which may change from stage to stage."""
