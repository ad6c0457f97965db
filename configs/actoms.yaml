# msbrnn train --config actoms --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Actom sequence models on histograms of gradients and flow. It also takes --data.features, and
# for skeletons a second --config skeleton. docs/actoms.md has its scores.
method: actoms
data:
  validation_fraction: 0
chunks:
  stride: 1
  span: 1
model:
  backbone: histograms
  streams: [box_rgb, box_motion]
streams:
  mode: frozen
words:
  count: 100
  strips: 2
