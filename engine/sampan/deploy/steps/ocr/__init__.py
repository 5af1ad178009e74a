"""Steps that find and read the lines of text on a page."""
