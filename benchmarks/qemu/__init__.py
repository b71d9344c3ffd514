"""rayflame on kernels and processors that the test suite does not have. See `__main__`."""
