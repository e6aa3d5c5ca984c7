"""Ray actors, their placement, and weight sync."""
