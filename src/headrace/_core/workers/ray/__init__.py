"""Ray: tasks for `map`, and pipelines that several processes read."""
