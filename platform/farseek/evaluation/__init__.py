"""Answer matching, the judge and metrics."""
