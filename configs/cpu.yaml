# msbrnn train --config cpu --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Your own fixed-camera videos, on a laptop: four small CNNs trained from scratch with the LSTM.
# The rate and the stride come from the labels. docs/accuracy.md has times and scores.
chunks:
  height: 144
model:
  backbone: small
  image_size: 48
  hidden: 128
streams:
  mode: joint
  epochs: 15
  min_steps: 600
temporal:
  epochs: 10
