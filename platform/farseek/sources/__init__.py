"""Where search tools look: a library built from the user's files, or the live web."""
