"""The asset store, image decoding and box geometry."""
