"""Readers and writers of task files."""
