"""What callers may ask for, how it is read, and how it is refused."""
