"""Graded completions, and all that is computed from them: scores, verdicts, tables and files. No torch."""
