"""A library: the user's own files, indexed for search with no network."""
