"""Steps for models that read pictures."""
