"""A profile: its data, how batches merge into it, and what can be made of it. Nothing here knows Ray."""
