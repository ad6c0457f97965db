# msbrnn train --config self_similarity --data.videos=DIR --data.labels=clips.csv --workdir=RUN
# Recognition of trimmed clips from any viewpoint, and the settings of msbrnn sync. It also takes
# --data.features. docs/self_similarity.md has its scores.
method: self_similarity
data:
  validation_fraction: 0
chunks:
  fps: 25
  stride: 1
  span: 1
model:
  backbone: histograms
  streams: [box_rgb, box_motion]
streams:
  mode: frozen
words:
  count: 100
  strips: 4
