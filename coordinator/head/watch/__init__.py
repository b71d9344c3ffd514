"""Always-on sampling, and the incidents that it notices."""
