"""The ways to read a process: from outside, from inside, or through py-spy."""
