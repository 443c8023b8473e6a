"""Reading problems, finding answers and grading them. Nothing here imports torch."""
