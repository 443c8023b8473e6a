"""Requests with their function calls."""
