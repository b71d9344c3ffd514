"""Small real jobs with a known cause, and healthy ones. Each is judged on its first finding."""
