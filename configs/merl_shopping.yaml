# msbrnn train --config merl_shopping --workdir=RUN \
#     --data.videos=Videos_MERL_Shopping_Dataset --data.labels=Labels_MERL_Shopping_Dataset
# The model of Singh et al., CVPR 2016, on MERL Shopping with its standard split. It needs an
# accelerator. The authors report 81.87 midpoint mAP; that has not been reproduced with this code.
# The rate and the stride are the paper's. Other sizes are our reading of it; the schedules are ours.
chunks:
  fps: 15
  stride: 6
  span: 3
  height: 256
motion:
  box_size: 0.5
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
