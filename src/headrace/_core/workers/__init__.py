"""Running `map`'s function in other processes: local ones, or Ray's."""
