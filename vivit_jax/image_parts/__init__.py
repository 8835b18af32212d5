"""The parts that pretrained image transformers need. A checkpoint states them, and a config can bind them."""
