# msbrnn train --config key_actors --data.videos=DIR --data.labels=PATH --data.boxes=DIR --workdir=RUN
# Events among several people, and who is their key actor. It also takes --data.features of shape
# (time, people, features). docs/key_actors.md has its scores.
method: key_actors
chunks:
  fps: 15
  stride: 3
  span: 2
  height: 160
model:
  backbone: histograms
  streams: [box_rgb, box_motion]
  projection: 64
  hidden: 48
streams:
  mode: frozen
temporal:
  window: 32
  min_steps: 500
  learning_rate: 3.0e-3
