# msbrnn train --config themes --data.images=FOLDER_A_CLASS --workdir=RUN
# The Bayesian theme model, on patches of images. It also takes trimmed clips, as --data.videos
# or --data.features. docs/themes.md has its scores.
method: themes
data:
  validation_fraction: 0
chunks:
  height: 200
  span: 1
model:
  backbone: histograms
  streams: [box_rgb, box_motion]
streams:
  mode: frozen
words:
  count: 200
  classifier: themes
