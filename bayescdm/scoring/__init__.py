"""Person scores: posterior summaries of each person's attributes."""
