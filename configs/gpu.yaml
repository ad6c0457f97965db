# msbrnn train --config gpu --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Your own videos, on a GPU or TPU: four ImageNet ResNet-18s, fine-tuned with the head.
# These are customary values: they have not been tuned on an accelerator.
chunks:
  height: 256
model:
  backbone: resnet18
  image_size: 224
  head: bilstm_tcn
  hidden: 128
augment:
  zoom: 0.15
  rotate: 10
  stretch: 0.2
  mix: 0.5
streams:
  mode: joint
  head: bilstm_tcn
  epochs: 15
  min_steps: 1000
  batch: 8
  window: 16
  learning_rate: 1.0e-4
  dropout: 0.15
  colour_dropout: 0.5
temporal:
  epochs: 10
