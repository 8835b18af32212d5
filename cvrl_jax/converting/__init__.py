"""The key layouts of CVRL and ResNet checkpoints, and how their kernels are inflated."""
