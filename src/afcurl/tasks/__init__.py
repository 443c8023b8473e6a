"""A task is a reader and a kind of answer. Each kind has a file here, and no code outside tells them apart."""
