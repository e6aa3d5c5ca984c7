"""Making tasks and demonstrations."""
