# msbrnn train --config gpu --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Your own videos, on a GPU or TPU: four ImageNet ResNet-18s, fine-tuned with the LSTM.
# These are customary values: they have not been tuned on an accelerator.
chunks:
  height: 256
model:
  backbone: resnet18
  image_size: 224
  hidden: 128
streams:
  mode: joint
  epochs: 15
  min_steps: 1000
  batch: 8
  window: 16
  learning_rate: 1.0e-4
temporal:
  epochs: 10
