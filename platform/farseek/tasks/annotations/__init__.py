"""Readers of labeling tools' exports, and their conversion to region tasks."""
