"""The HTML page that shows and compares runs."""
