"""What always-on watching costs, and how well it notices incidents."""
