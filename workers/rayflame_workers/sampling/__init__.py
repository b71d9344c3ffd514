"""The tick loop, its pacing, its counts and the batches that carry them."""
