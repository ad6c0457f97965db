# msbrnn train --config features --data.features=DIR --data.labels=labels.csv --data.fps=15 --workdir=RUN
# msbrnn train --config features --data.features=MS_TCN_LAYOUT --workdir=RUN
# A head on features that you bring. docs/accuracy.md has its score on skeletons.
model:
  projection: 128
  head: tcn
  hidden: 64
temporal:
  window: 256
  batch: 4
  min_steps: 600
  dropout: 0.1
