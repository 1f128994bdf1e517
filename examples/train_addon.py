"""Fine-tune the shipped add-on on a folder of photos: python train_addon.py PHOTOS ADDON STEPS"""

import sys

from rebair_sdk import TrainConfig, train, wrap

photos, folder, steps = sys.argv[1:]

restorer = wrap("tiny-edsr-x4", split="features")
last = train(restorer, photos, folder, TrainConfig(steps=int(steps), degradation="impulse:0.02"))
print(last.verdict())
