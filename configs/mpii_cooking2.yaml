# msbrnn train --config mpii_cooking2 --workdir=RUN \
#     --data.videos=videos --data.labels=attributesAnnotations_MPII-Cooking-2.mat
# The model of merl_shopping, on MPII Cooking 2 with its standard split. It needs an accelerator.
# It has only met small fakes in the data set's layout, and its schedules are not tuned.
chunks:
  fps: 14.7
  stride: 6
  span: 3
  height: 384
motion:
  box_size: 0.4
model:
  backbone: vgg16
  image_size: 224
  projection: 200
  hidden: 60
  decoding: runs
streams:
  mode: chunks
  window: 1
  batch: 64
  epochs: 10
  learning_rate: 5.0e-5
  dropout: 0.5
  balance: 0
  checkpoint_s: 600
temporal:
  epochs: 30
  window: 64
  balance: 0
  learning_rate: 5.0e-4
  dropout: 0.5
