"""Plans, cursors, states and the other parts that every operator stands on."""
