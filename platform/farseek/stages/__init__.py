"""The stages of a recipe, and its runner."""
