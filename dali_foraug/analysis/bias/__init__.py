"""`bias`: a model's background gap, foreground focus, centre bias and size bias."""
