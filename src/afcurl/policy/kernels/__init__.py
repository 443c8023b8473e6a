"""Compiled code for all that a CPU does between the frozen matrix products."""
