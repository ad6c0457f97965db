# msbrnn extract frozen VIDEOS --out DIR
# msbrnn train --config frozen --data.videos=DIR --data.labels=labels.csv --workdir=RUN
# Four views through an ImageNet ResNet-18 that is not trained: for coarse actions and few examples.
chunks:
  height: 192
model:
  backbone: resnet18
  image_size: 128
streams:
  mode: frozen
