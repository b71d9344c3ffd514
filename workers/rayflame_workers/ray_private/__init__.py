"""Every use of Ray's private modules, so that a new Ray release has one place to break.

The one exception is `hook.py`, which must stand alone.
"""
