data: {validation_fraction: 0}
chunks: {fps: 15, stride: 3, span: 2, height: 48}
model: {image_size: 32, streams: [box_motion], projection: 8, hidden: 4}
streams: {steps: 40, batch: 4, window: 8, learning_rate: 0.005}
temporal: {steps: 30, batch: 4, window: 16, learning_rate: 0.01, checkpoint_s: 0}
