"""Profiles and dumps as users see them: the summary, the exports and the page."""
