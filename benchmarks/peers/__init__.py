"""The PyTorch programs that ours are timed beside. They run in an environment with benchmarks/peers.txt.

A model takes its settings, and channels-last values in [-1, 1]. `repeated` lists the blocks that
`torch.compile` compiles once for all; without it, the whole model is compiled.
"""

NUM_CLASSES = 400
