"""Utilities with no knowledge of agents or models."""
