"""Train an add-on on a folder of photos: python train_addon.py PHOTOS ADDON STEPS"""

import sys

from rebair_sdk import AddonConfig, TrainConfig, evaluate, train, wrap

photos, folder, steps = sys.argv[1:]

restorer = wrap("tiny-edsr-x4", addon=AddonConfig(preset="tiny"))
train(restorer, photos, folder, TrainConfig(steps=int(steps)))

report = evaluate(wrap("tiny-edsr-x4", addon=folder), photos)
print(f"gain on the training photos: {report.mean.gain:+.2f} dB")
