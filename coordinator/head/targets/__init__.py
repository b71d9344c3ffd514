"""What runs, what a request means, and where its target is now."""
