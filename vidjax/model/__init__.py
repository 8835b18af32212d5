"""What a model is apart from its weights: its parts, its structure and its description."""
