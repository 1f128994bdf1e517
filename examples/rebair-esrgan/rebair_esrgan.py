"""A feature split for ESRGAN and Real-ESRGAN. spandrel does the loading."""

from dataclasses import replace

from rebair_sdk import Claim, Decoder, Encoder, Encoding, Split, hookimpl

# The first dense block, as each of ESRGAN's three code bases names it.
BLOCKS = ("model.1.sub.0.RDB1.conv1.", "RRDB_trunk.0.RDB1.conv1.", "body.0.rdb1.conv1.")


class EsrganEncoder(Encoder):
    def __call__(self, model, image, size):
        from torch import pixel_unshuffle

        shallow = model.model[0](pixel_unshuffle(image, model.shuffle_factor or 1))
        deep = shallow + model.model[1].sub(shallow)  # The global skip, around all dense blocks.
        return Encoding(model.model[2:-1](deep))


class EsrganDecoder(Decoder):
    def __call__(self, model, features, context):
        return model.model[-1](features)


def load(weights, **settings):
    from rebair_sdk import describe

    spec = describe(weights, "spandrel", **settings)
    return replace(spec, split=Split(EsrganEncoder(), EsrganDecoder()))


@hookimpl
def rebair_claim_weights(weights):
    if any(key.startswith(BLOCKS) for key in weights):
        return Claim(lambda **settings: load(weights, **settings))
    return None
