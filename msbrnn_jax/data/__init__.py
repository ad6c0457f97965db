"""Training data: checked against its labels, cached as TFDS records and read through Grain."""
