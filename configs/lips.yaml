# msbrnn train --config lips --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Words on the lips of one speaker, as in the GRID corpus. docs/accuracy.md has its time and score.
chunks:
  fps: 25
  stride: 2
  height: 192
motion:
  box_size: 0.36
  memory_s: 2.0
model:
  hidden: 128
streams:
  epochs: 14
temporal:
  epochs: 10
