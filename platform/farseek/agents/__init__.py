"""The loop, the searcher and the reasoner."""
