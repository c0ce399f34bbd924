"""What an iterator is made of: its open cursors, and a restart with another pipeline."""
