"""The HTTP server: an actor of its own, so that a busy or dead coordinator never holds up Ray's dashboard."""
