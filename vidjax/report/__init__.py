"""Results for people: a run's findings, and the HTML page that compares runs."""
