"""Steps for models that read text."""
