"""A C preprocessor that keeps, for every token, the place in the caller's files that it came from."""
