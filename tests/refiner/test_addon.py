import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import PaddedNet, awaken, small_addon
from rebair_sdk import AddonConfig, Match, Matcher, RebairError, wrap
from rebair_sdk.ops import pixel_grid
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.tiling import Region
from rebair_sdk.refiner import AligningStageConfig, StageConfig
from rebair_sdk.refiner.addon import Addon
from rebair_sdk.refiner.attention import ReferenceAttention
from rebair_sdk.refiner.inputs import MatchedReferences, RefinerInput
from rebair_sdk.testing import photo

ALIGNMENTS = ["post", "pre", "pixels", "bands"]
aligning_stages = st.builds(
    AligningStageConfig,
    role=st.sampled_from(["robust", "precise"]),
    rounds=st.integers(1, 2),
    channels=st.tuples(*[st.sampled_from([4, 8])] * 2),
    blocks=st.tuples(*[st.integers(0, 1)] * 2),
)
stages = aligning_stages | st.builds(
    StageConfig,
    role=st.sampled_from(["robust", "precise"]),
    match_against=st.sampled_from(["input", "result"]),
    alignment=st.sampled_from(ALIGNMENTS),
    channels=st.lists(st.sampled_from([4, 8, 12]), min_size=1, max_size=3),
    fold=st.sampled_from([1, 2, 4]),
    heads=st.sampled_from([1, 2, 4]),
    dense_layers=st.integers(1, 2),
    growth=st.sampled_from([0.1, 1.0]),
)


@given(
    stages=st.lists(stages, min_size=1, max_size=3),
    size=st.tuples(st.integers(1, 21), st.integers(1, 21)),
    split=st.sampled_from(["image", "last"]),
    precision=st.sampled_from(["fp32", "bf16"]),
)
def test_any_new_addon_is_an_exact_identity_and_can_learn(stages, size, split, precision):
    model, image = PaddedNet(), photo(*size)
    restorer = wrap(model, addon=AddonConfig(stages=stages), split=split, precision=precision)
    references = [photo(50, 45), photo(9, 60)]
    assert torch.equal(restorer(image, references), model(image))
    awaken(restorer).train()(image, references).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in restorer.parameters())


@pytest.mark.parametrize("preset", ["standard", "tiny", "small", "large"])
def test_each_preset_starts_as_an_identity(device, preset):
    restorer = wrap("tiny-edsr-x2", addon=AddonConfig(preset=preset), device=device)
    assert torch.equal(restorer(photo(12, 13), [photo(30, 30)]), restorer(photo(12, 13)))


def refine(addon, region, confidences):
    image, reference = photo(224, 224), photo(260, 260).flip(1)
    points = region.of(pixel_grid((224, 224))) + 10.3
    count = len(confidences)
    references = ReferenceBatch.stack([reference] * count, [np.eye(3)] * count, [0] * count)
    confidence = torch.tensor(confidences).view(-1, 1, 1, 1).expand(-1, 1, *region.size)
    matched = MatchedReferences(references, points.expand(count, -1, -1, -1), confidence)
    inputs = RefinerInput(region.of(image), region.of(image), torch.tensor([4.0]))
    with torch.no_grad():
        return addon(inputs, lambda *_: matched, "fp32")


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_a_pixel_depends_only_on_its_surroundings(alignment):
    addon = awaken(Addon(small_addon(alignment, alignment)))
    whole, tile, core = Region(0, 0, 224, 224), Region(48, 48, 224, 224), Region(112, 112, 224, 224)
    expected = core.of(refine(addon, whole, [0.8]).image)
    torch.testing.assert_close(core.within(tile).of(refine(addon, tile, [0.8]).image), expected)


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_a_reference_without_confidence_counts_for_nothing(alignment):
    addon, region = awaken(Addon(small_addon(alignment, alignment))), Region(0, 0, 40, 40)
    assert torch.equal(refine(addon, region, [0.0]).image, photo(40, 40))
    both = refine(addon, region, [0.0, 0.8])
    torch.testing.assert_close(both.image, refine(addon, region, [0.8]).image)
    assert not both.usage[0].any()
    assert not torch.equal(both.image, photo(40, 40))


def test_attention_is_a_softmax_over_the_references_and_none():
    attention, own, references = (
        ReferenceAttention(8, 2),
        torch.randn(1, 8, 3, 3),
        torch.randn(3, 8, 3, 3),
    )
    batch = ReferenceBatch.stack(references.split(1), [np.eye(3)] * 3, [0] * 3)
    mixed, shares = attention(own, references, torch.ones(3, 1, 3, 3), batch)
    logits = (attention.query(own) * attention.key(references)).view(3, 2, 4, 3, 3).mean(2)
    weights = torch.cat([logits + attention.merit(references), torch.zeros(1, 2, 3, 3)]).softmax(0)[
        :3
    ]
    expected = (weights.repeat_interleave(4, 1) * attention.value(references)).sum(0)
    torch.testing.assert_close(mixed[0], expected, atol=2e-3, rtol=0)
    torch.testing.assert_close(shares[:, 0], weights.mean(1), atol=2e-3, rtol=0)


class Spy(Matcher):
    def __init__(self, role):
        super().__init__()
        self.role, self.images, self.preparations = role, [], 0

    def prepare_reference(self, reference, scale):
        self.preparations += 1

    def match(self, image, reference, hint):
        self.images.append(image)
        return Match(torch.zeros_like(image[:, :2]), torch.ones_like(image[:, :1]))


@pytest.mark.parametrize("split", ["image", "last"])
def test_stage_one_matches_the_enlarged_input_and_stage_two_its_result(split):
    model, image, spies = PaddedNet(), photo(12, 12), [Spy("robust"), Spy("precise")]
    restorer = wrap(model, addon=small_addon("post", "pre"), split=split, matchers=spies[::-1])
    awaken(restorer.addon.stages[0])
    references = restorer.prepare([photo(30, 30)])
    after_stage_one = restorer(image, references)
    restorer(1 - image, references)
    assert torch.equal(spies[0].images[0], resize(image, (24, 24)))
    torch.testing.assert_close(spies[1].images[0], after_stage_one)
    assert not torch.equal(after_stage_one, model(image))
    assert [spy.preparations for spy in spies] == [1, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AddonConfig(preset="huge"), "preset: input should be 'standard'"),
        (lambda: AddonConfig(width=3), "width: there is no such setting"),
        (lambda: AddonConfig(stages=[]), "stages"),
        (lambda: AligningStageConfig(role="robust", channels=[8], blocks=[]), "a number for each"),
        (lambda: small_addon(heads=3), "multiples of 3 heads"),
    ],
)
def test_a_bad_config_names_the_field(make, message):
    with pytest.raises(RebairError, match=message):
        make()


@pytest.mark.parametrize(("preset", "published"), [("small", 6.1e6), ("large", 24.9e6)])
def test_the_papers_presets_have_about_its_sizes(preset, published):
    count = sum(weight.numel() for weight in Addon(AddonConfig(preset=preset)).parameters())
    assert count == pytest.approx(published, rel=0.1)
