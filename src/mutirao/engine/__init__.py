"""Dispatch, recovery and timers."""
