"""Why work has not started: looks at the scheduler, and the reasons that they give."""
