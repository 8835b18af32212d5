"""The key layouts of public ViT and ViViT checkpoints, and how their weights are resized."""
