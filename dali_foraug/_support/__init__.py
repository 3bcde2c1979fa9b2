"""Small helpers that know nothing of packs or batches."""
