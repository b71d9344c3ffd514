class Clock:
    """Moves only when a test adds to `now`."""

    def __init__(self, now=1000.0):
        self.now = now

    def __call__(self):
        return self.now
