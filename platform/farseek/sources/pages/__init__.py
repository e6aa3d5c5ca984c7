"""From a document's bytes to a page: its main text, with its pictures in place."""
