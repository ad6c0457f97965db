"""The training loop, and what it is given: objectives, augmentation and checkpoints."""
