"""open_clip's side of the launch: launch_peer.py MODEL WEIGHTS PHOTO OUTPUT. It imports no more than a user would."""

import sys

import numpy
import open_clip
import torch
from PIL import Image

name, weights, photo, output = sys.argv[1:]
model, _, transform = open_clip.create_model_and_transforms(name, weights)
with torch.no_grad():
    numpy.save(output, model.eval().encode_image(transform(Image.open(photo))[None], normalize=True))
