"""In the caller's process: the API's functions, the service, recordings and the hook's runtime env."""
