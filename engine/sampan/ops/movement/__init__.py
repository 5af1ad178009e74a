"""Views, indexing, copies and selection."""
