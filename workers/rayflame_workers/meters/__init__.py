"""The operating system's figures for machines and processes."""
