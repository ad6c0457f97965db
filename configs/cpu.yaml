# msbrnn train --config cpu --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Your own fixed-camera videos, on a laptop: four small CNNs trained from scratch with the head.
# The rate, the stride and the box come from the data. docs/accuracy.md has times and scores.
chunks:
  height: 144
model:
  backbone: small
  image_size: 48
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
  epochs: 20
  min_steps: 1500
  batch: 4
  window: 40
  learning_rate: 4.0e-3
  dropout: 0.15
  colour_dropout: 0.5
temporal:
  epochs: 10
