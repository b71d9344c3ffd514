"""One coordinator against a large simulated cluster."""
