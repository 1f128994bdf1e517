"""A stand-in checkpoint proves the keys and the arithmetic, and nothing of accuracy."""

import pytest

from helpers import assert_parity
from rebair_sdk import RebairError, load_adaptation
from rebair_srtta.classifiers import WEIGHTS, PublishedClassifier
from rebair_srtta.damage import KINDS


def test_a_stand_in_for_the_published_classifier_gives_the_authors_logits(parity):
    path, io, manifest = parity("srtta_classifier")
    classifier = PublishedClassifier(path)
    assert_parity(classifier(io["input"]), "logits", io, manifest)
    assert_parity(classifier(io["input"].flip(1)), "logits_rgb", io, manifest)
    found = load_adaptation("srtta", classifier=path).diagnose(io["input"]).kinds
    assert found == {KINDS[n] for n in range(3) if io["logits"][0, n] > 0}


def test_other_weights_are_refused():
    with pytest.raises(RebairError, match="not SRTTA's published"):
        load_adaptation("srtta", classifier=WEIGHTS)
