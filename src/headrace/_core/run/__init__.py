"""What a run is made of: cursors, their context, threads and memory."""
