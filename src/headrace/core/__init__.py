"""Blocks, cursors, plans and the other parts that every operator stands on."""
