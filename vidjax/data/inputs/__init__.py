"""What turns an example into a model's input: sampling, cropping and normalising."""
