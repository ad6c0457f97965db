# msbrnn train --config two_stream --data.videos=DIR --data.labels=clips.csv --workdir=RUN
# Simonyan and Zisserman's two-stream network (NeurIPS 2014), for trimmed clips: a frame and a stack
# of 10 flows, each through its own CNN, with their predictions averaged (or model.fusion=svm).
# The CNNs here are small ones, for a CPU. On an accelerator, add --model.backbone=vgg16
# --model.image_size=224 --chunks.height=256 --streams.learning_rate=5e-5.
chunks:
  fps: 15
  stride: 3
  span: 5
  height: 112
motion:
  encoding: flow_stacking
  subtract_mean: true
model:
  image_size: 48
  streams: [frame_rgb, frame_motion]
  fusion: mean
  head: none
streams:
  mode: chunks
  window: 4
  batch: 16
  min_steps: 600
temporal:
  window: 16
