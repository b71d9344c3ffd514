"""The part of rayflame that runs on every node. It needs only `ray[default]`, never `coordinator`."""

__version__ = "0.1.0"
