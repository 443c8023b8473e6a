"""The model being trained: loading, chat template, LoRA and log-probabilities."""
