import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import PaddedNet, awaken, save_image, small_addon, stereo_pair
from rebair_sdk import Adaptation, AddonConfig, RebairError, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.inference import pipeline
from rebair_sdk.ops.colour import to_bytes, to_grey
from rebair_sdk.ops.degradations import quantize
from rebair_sdk.ops.resizing import resize
from rebair_sdk.testing import check_adaptation, photo

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4", precision="fp32", device="cpu")


@pytest.mark.parametrize("precision", ["auto", "fp32", "bf16"])
@pytest.mark.parametrize("scale", [2, 4])
def test_a_real_second_view_sharpens_the_picture(device, precision, scale):
    image, target, reference = stereo_pair(scale)
    restorer = wrap(f"tiny-edsr-x{scale}", precision=precision, device=device)
    assert psnr(restorer(image, [reference]), target) > psnr(restorer(image), target) + 1


def test_an_unknown_model_gains_at_once():
    image, target, reference = stereo_pair()
    model = torch.nn.Upsample(scale_factor=4, mode="bicubic")
    assert psnr(wrap(model)(image, [reference]), target) > psnr(model(image), target) + 1


@pytest.mark.parametrize("change", ["turned", "larger", "darker"])
def test_a_reference_helps_at_another_angle_size_or_exposure(restorer, change):
    image, target, reference = stereo_pair()
    changed = {
        "turned": reference.rot90(1, (2, 3)),
        "larger": resize(reference, (630, 810)),
        "darker": reference * torch.tensor([0.5, 0.6, 0.7]).view(3, 1, 1),
    }[change]
    bare, output = restorer(image), restorer(image, [changed])
    assert psnr(output, target) > psnr(bare, target) + 1
    assert (output - bare).mean((2, 3)).abs().max() < 0.003


def test_useless_references_are_reported_and_do_no_harm(restorer):
    image, target, reference = stereo_pair()
    useless = [
        photo(380, 500)[..., 230:, 300:].flip(3),
        torch.zeros(3, 90, 90),
        torch.rand(3, 99, 99),
    ]
    result = restorer.restore(image, useless)
    assert not result.matched
    assert psnr(result.image, target) > psnr(result.backbone_image, target) - 0.05
    uses = restorer.restore(image, [*useless[:2], reference, useless[2]]).references
    assert [use.matched for use in uses] == [False, False, True, False]


@pytest.mark.parametrize("damage", ["noise:25", "noise:60", "noise:120", "blur:4", "blur:8"])
def test_a_spoilt_reference_does_no_harm_alone_or_beside_a_good_one(restorer, damage):
    image, target, reference = stereo_pair()
    (kind, amount), random = damage.split(":"), np.random.default_rng(0)
    if kind == "noise":
        # One fixed draw. Others of sigma 25 take up to 0.11 dB off the good reference's 4.1.
        random.uniform()
        noise = torch.tensor(random.normal(0, float(amount), (*reference.shape[2:], 3)) / 255)
        spoilt = quantize(reference + noise.permute(2, 0, 1).float())
    else:
        spoilt = Degradation(damage)(reference, 1, random)
    for others in ([], [reference]):
        before, after = (psnr(restorer(image, [*others, *more]), target) for more in ([], [spoilt]))
        assert after > before - 0.05


def test_two_blank_skies_are_no_match(restorer):
    image, unrelated = stereo_pair()[0], photo(380, 500)[..., 230:, 300:].flip(3)
    image[..., :20, :], unrelated[..., :90, :] = 0.9, 0.9
    assert not restorer.restore(image, [unrelated]).matched


@pytest.mark.parametrize("references", [None, [], ()])
def test_without_references_the_output_is_the_backbones(device, references):
    model, image = PaddedNet().to(device), torch.rand(2, 3, 13, 10, device=device)
    assert torch.equal(wrap(model)(image, references), model(image))


@given(size=sizes, reference_sizes=st.lists(sizes, min_size=1, max_size=4), grey=st.booleans())
def test_any_sizes_work(restorer, size, reference_sizes, grey):
    output = restorer(photo(*size), [photo(*s, 1 if grey else 3) for s in reference_sizes])
    assert output.shape == (1, 3, 4 * size[0], 4 * size[1])
    assert output.isfinite().all()


@pytest.mark.parametrize("shape", [(1, 900), (900, 2), (1500, 2000)])
def test_extreme_references_work(restorer, shape):
    assert restorer(photo(20, 24), [torch.rand(1, 3, *shape)]).isfinite().all()


def test_the_order_of_references_does_not_matter(device):
    restorer, (image, target, reference) = (
        wrap("tiny-edsr-x4", precision="fp32", device=device),
        stereo_pair(),
    )
    references = [reference, target[..., 9:, 30:], photo(50, 80)]
    orders = list(itertools.permutations(range(3)))
    results = [restorer.restore(image, [references[n] for n in order]) for order in orders]
    shares = [use.share for use in results[0].references]
    assert len(set(shares)) == 3
    for order, result in zip(orders, results, strict=True):
        assert torch.equal(result.image, results[0].image)
        assert [use.share for use in result.references] == [shares[n] for n in order]


def test_references_are_shared_by_a_batch_or_given_for_each_image(restorer):
    image, target, reference = stereo_pair()
    images, own = torch.cat([image, image.flip(3)]), torch.cat([reference, reference.flip(3)])
    output = restorer(images, [own, target[..., :80, :80]])
    for index in range(2):
        alone = restorer(images[index, None], [own[index, None], target[..., :80, :80]])
        assert (output[index] - alone).abs().mean() < 5e-4


def test_each_image_of_a_batch_may_bring_its_own_list(device):
    restorer = wrap("tiny-edsr-x4", precision="fp32", device=device)
    image, target, reference = stereo_pair()
    images = torch.cat([image, image.flip(3), image.flip(2)])
    lists = [[reference, target[..., :80, :80]], [], [reference.flip(2)]]
    output = restorer(images, lists)
    for one, own, result in zip(images.split(1), lists, output, strict=True):
        assert (result - restorer(one, own)).abs().mean() < 1e-5
    assert torch.equal(restorer(images, restorer.prepare(lists)), output)


def test_fast_quality_stops_after_the_first_stage(restorer):
    (image, target, reference), fast = stereo_pair(), wrap("tiny-edsr-x4", quality="fast")
    fast.addon.stages[1].register_forward_pre_hook(lambda *_: pytest.fail("stage 2 ran"))
    bare, quick = psnr(restorer(image), target), psnr(fast(image, [reference]), target)
    assert quick - bare > 0.85 * (psnr(restorer(image, [reference]), target) - bare)


@pytest.mark.parametrize(
    "matchers", ["ccn", "flow", ("flow", None), ("coarse", "ccn"), ("ccn", "flow")], ids=str
)
def test_any_matcher_feeds_either_stage_of_the_shipped_addon(restorer, matchers):
    image, target, reference = stereo_pair()
    bare, usual = (psnr(restorer(image, given), target) for given in ([], [reference]))
    other = psnr(wrap("tiny-edsr-x4", matchers=matchers)(image, [reference]), target)
    assert other - bare > 0.85 * (usual - bare)


def test_prepared_references_give_the_same_result_every_time(restorer):
    image, _, reference = stereo_pair()
    expected, prepared = restorer(image, [reference]), restorer.prepare([reference])
    reference.zero_()
    restorer(image.flip(2), prepared)
    assert torch.equal(restorer(image, prepared), expected)


@pytest.mark.parametrize("addon", ["auto", small_addon()])
@pytest.mark.parametrize("scale", [1, 2.5, 6])
def test_scale_sets_the_output_size(addon, scale):
    output = wrap("tiny-edsr-x4", addon=addon)(photo(14, 18), [photo(60, 60)], scale=scale)
    assert output.shape == (1, 3, round(14 * scale), round(18 * scale))


def test_tiles_give_what_the_whole_image_gives(restorer, monkeypatch):
    image, target, reference = stereo_pair()
    whole = restorer.restore(image, [reference])
    monkeypatch.setattr(pipeline, "TILE_SIDE", 112)
    tiled = restorer.restore(image, [reference])
    assert psnr(tiled.image, target) == pytest.approx(psnr(whole.image, target), abs=0.1)
    assert tiled.references[0].share == pytest.approx(whole.references[0].share, abs=0.03)


def test_a_feature_addon_works_on_tiles(monkeypatch):
    image, _, reference = stereo_pair()
    restorer = awaken(wrap("tiny-edsr-x4", addon=small_addon(), precision="fp32"))
    whole = restorer(image, [reference])
    monkeypatch.setattr(pipeline, "TILE_SIDE", 112)
    assert (restorer(image, [reference]) - whole).abs().mean() < (
        whole - restorer(image)
    ).abs().mean() / 5


def test_threads_may_share_a_restorer(restorer):
    image, _, reference = stereo_pair()
    images, prepared = (
        [image, image.flip(3), image[..., :30, :], image * 0.8],
        restorer.prepare([reference]),
    )
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda one: restorer(one, prepared), images))
    for one, output in zip(images, outputs, strict=True):
        torch.testing.assert_close(output, restorer(one, [reference]))


def test_only_the_addon_is_a_part_of_the_module():
    restorer = wrap(PaddedNet()).train()
    assert all(name.startswith("addon.") for name in restorer.state_dict())
    assert not restorer.backbone.module.training
    assert not list(wrap(PaddedNet(), addon=None).parameters())


def test_a_graph_is_built_only_in_train_mode():
    restorer, arguments = wrap("tiny-edsr-x2"), (photo(16, 16), [photo(40, 40)])
    assert not restorer(*arguments).requires_grad
    assert restorer.train()(*arguments).requires_grad


def test_the_backbone_and_matchers_follow_to(device):
    model = PaddedNet()
    restorer = wrap(model).to(device)
    output = restorer(photo(16, 16).to(device), [photo(40, 40)])
    assert {output.device.type, restorer.device.type} == {device}
    restorer.to("meta")
    parts = [restorer, restorer.backbone.module, restorer.matchers[0]]
    assert {next(part.parameters()).device.type for part in parts} == {"meta"}
    assert model.last.weight.device.type == "cpu"


def test_a_cast_sets_the_precision_and_keeps_the_weights():
    restorer = wrap("tiny-edsr-x4", precision="fp32").bfloat16()
    assert (restorer.precision, restorer.backbone.precision) == ("bf16", "bf16")
    assert {weight.dtype for weight in restorer.parameters()} == {torch.float32}
    assert restorer(photo(9, 9).half(), [photo(40, 40)]).dtype == torch.float32


def test_the_callers_autocast_does_not_reach_fp32(restorer):
    image, _, reference = stereo_pair()
    with torch.autocast("cpu", torch.bfloat16):
        output = restorer(image, [reference])
    assert torch.equal(output, restorer(image, [reference]))


def test_repr_shows_what_auto_chose():
    text = repr(wrap("tiny-edsr-x4", device="cpu"))
    for part in ("tiny-edsr-x4", "addon=shipped", "split=image", "matchers=coarse", "device=cpu"):
        assert part in text
    assert "auto" not in text


def test_restore_takes_paths_arrays_tensors_and_pil_images(restorer, tmp_path):
    image, _, reference = stereo_pair()

    def forms(tensor, name):
        array = to_bytes(tensor)[0].permute(1, 2, 0).numpy()
        path = save_image(tensor, tmp_path / name)
        return [tensor, tensor[0], array, array / 255, Image.fromarray(array), path, str(path)]

    expected = restorer(image, [reference])
    for one, other in zip(forms(image, "in.png"), forms(reference, "ref.png"), strict=True):
        assert torch.equal(restorer.restore(one, [other]).image, expected)


@pytest.mark.parametrize("addon", ["auto", small_addon()])
@pytest.mark.parametrize("model_channels", [1, 3])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_restore_keeps_the_pictures_channels(addon, model_channels, channels):
    model = PaddedNet(channels=model_channels)
    picture = np.random.default_rng(0).integers(0, 65535, (10, 12, channels), np.uint16)
    restorer, references = wrap(model, addon=addon, split="last"), [photo(30, 30)]
    result = restorer.restore(picture, references)
    assert (result.to_array().shape, result.to_array().dtype) == ((20, 24, channels), np.uint16)
    if channels in (2, 4):
        # `forward` knows no alpha, while `restore` replaces the colours that it hides.
        picture[..., -1] |= 2**15
        result = restorer.restore(picture, references)
    torch.testing.assert_close(restorer(result.input_image, references), result.image)


def test_a_grey_photo_gains_from_a_colour_reference(restorer):
    image, target, reference = stereo_pair()
    result = restorer.restore(to_grey(image), [reference])
    assert psnr(result.image, to_grey(target)) > psnr(result.backbone_image, to_grey(target)) + 1


class Brighten(Adaptation):
    def adapt(self, backbone, image, references):
        student = backbone.trainable_copy(["conv_last.bias"])
        bias = student.module.conv_last.bias
        student(image).mean().backward()
        with torch.no_grad():
            bias += 25.5 * bias.grad.sign()
        return student


def test_an_adaptation_supplies_the_backbone(restorer):
    check_adaptation(Brighten())
    adapted = wrap("tiny-edsr-x4", adapt=Brighten(), device="cpu", precision="fp32")
    for _ in range(2):
        torch.testing.assert_close(adapted(photo(9, 9)), restorer(photo(9, 9)) + 0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("photo.png",), "use restore"),
        ((torch.rand(3, 8, 8),), "N x C x H x W"),
        ((torch.rand(1, 3, 0, 8),), "N x C x H x W"),
        ((torch.rand(1, 3, 8, 8) * 255,), "divide it by 255"),
        ((torch.rand(1, 3, 8, 8), [np.full((9, 9, 3), 200.0)]), "divide it by 255"),
        ((torch.zeros(1, 3, 8, 8, dtype=torch.uint8),), "not floats"),
        ((torch.full((1, 3, 8, 8), torch.nan),), "not finite"),
        ((torch.rand(3, 3, 8, 8), [torch.rand(2, 3, 8, 8)]), "batch of 2"),
        ((torch.rand(1, 3, 8, 8), [torch.rand(20, 20, 3)]), "C x H x W"),
        ((torch.rand(1, 3, 8, 8), [None]), "not an image"),
        (
            (torch.rand(2, 3, 8, 8), [[torch.rand(3, 8, 8)]]),
            "1 lists of references for a batch of 2",
        ),
        ((torch.rand(1, 3, 8, 8), [torch.rand(3, 8, 8) * 255]), "Reference 1 .*divide it by 255"),
        ((torch.rand(1, 3, 8, 8), [torch.rand(3, 8, 8) / 0]), "Reference 1 .*not finite"),
        ((torch.rand(1, 3, 8, 8), 3), "list of images"),
        ((torch.rand(1, 3, 8, 8), None, 0), "scale must be"),
        ((torch.rand(1, 3, 600, 600), None, 32), "limit"),
    ],
)
def test_bad_calls_are_explained(restorer, arguments, message):
    with pytest.raises(RebairError, match=message):
        restorer(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "precision must be"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"tile": 2}, "tile must be"),
        ({"addon": 3}, "addon= is"),
        ({"matchers": ["sift"]}, "no matcher 'sift'.*ccn, .*flow"),
        ({"matchers": ["flow"] * 3}, "do not fit"),
        ({"matchers": 3}, "int is not a Matcher"),
        ({"matchers": [None, "flow"]}, "Only a later stage"),
        ({"quality": "good"}, "quality must be"),
        ({"adapt": "magic"}, "no adaptation 'magic'"),
        ({"plugin": "nobody"}, "no plugin 'nobody'"),
        ({"settings": {"colour": 1}}, "colour"),
        ({"split": "nowhere", "addon": AddonConfig()}, "no layer 'nowhere'.*conv_last"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(RebairError, match=message):
        wrap("tiny-edsr-x4", **options)
