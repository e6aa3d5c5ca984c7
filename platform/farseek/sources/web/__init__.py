"""The live web: search providers, guarded fetching, a cache, and record and replay."""
