"""Waits on one injected clock and calls handlers: one timer and one executor, for tasks and jobs alike."""
