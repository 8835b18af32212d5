"""The key layout of Hugging Face's Perceiver checkpoints."""
