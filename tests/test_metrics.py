import numpy as np
import pytest
import torch
from helpers import case
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_hausdorff_distance
from scipy.stats import binomtest
from sklearn import metrics

from medquorum import Mask
from medquorum.metrics.lesions import measure
from medquorum.metrics.overlap import overlap_scores
from medquorum.metrics.scoring import score_case, summarise
from medquorum.metrics.statistics import mean_of, rate_of
from medquorum.metrics.surface import surface_scores
from medquorum.scans.grid import Grid


def mask(*boxes, spacing=None):
    labels = np.zeros((100, 100), np.uint8)
    for box in boxes:
        labels[box] = 1
    return Mask(labels, Grid(labels.shape, spacing))


@given(st.integers(0, 10**6))
def test_overlap_scores_match_scikit_learn(seed):
    truth, found = np.random.default_rng(seed).random((2, 400)) < [[0.3], [0.4]]
    assert overlap_scores(truth, found) == pytest.approx(
        {
            "dice": metrics.f1_score(truth, found),
            "f1": metrics.f1_score(truth, found),
            "iou": metrics.jaccard_score(truth, found),
            "precision": metrics.precision_score(truth, found),
            "recall": metrics.recall_score(truth, found),
            "specificity": metrics.recall_score(~truth, ~found),
            "pixel_accuracy": metrics.accuracy_score(truth, found),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, found),
            "mae": metrics.mean_absolute_error(truth * 1, found * 1),
            "mcc": metrics.matthews_corrcoef(truth, found),
        }
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(5))
def test_surface_distances_match_monai(seed):
    truth, found = case(seed)[1] > 0, case(seed + 10)[1] > 0
    pair = [torch.from_numpy(each)[None, None] for each in (found, truth)]
    expected = {
        name: compute_hausdorff_distance(*pair, True, percentile=share, spacing=(0.5, 0.2)).item()
        for name, share in (("hausdorff", None), ("hd95", 95))
    }
    assert surface_scores(truth, found, (0.5, 0.2)) == pytest.approx(expected, rel=1e-4)


def test_normal_cases_do_not_lift_dice_and_misses_count():
    lesion, two = mask(np.s_[10:30, 10:30]), mask(np.s_[10:30, 10:30], np.s_[60:80, 60:80])
    pairs = [(mask(), mask(np.s_[:2, :5])), (mask(), lesion), (lesion, mask()), (two, lesion)]
    scores = summarise([score_case(*pair, ["lesion"], False) for pair in pairs], range(4))
    assert (scores["dice"]["mean"], scores["dice"]["n"]) == (pytest.approx(1 / 3), 2)
    assert scores["false_alarms"]["mean"] == scores["dismissed"]["mean"] == 0.5
    assert scores["lesions_missed"]["mean"] == pytest.approx(2 / 3)
    assert scores["hausdorff"]["mean"] == pytest.approx((100 + 50) * 2**0.5 / 2)


def test_repeating_a_patients_pictures_does_not_narrow_the_interval():
    values = np.random.default_rng(0).random(20)
    once, tenfold = mean_of(values, range(20)), mean_of(values.repeat(10), np.arange(20).repeat(10))
    assert (tenfold["low"], tenfold["high"]) == pytest.approx((once["low"], once["high"]))
    assert once["high"] - once["low"] == pytest.approx(2 * 1.96 * values.std() / 20**0.5, rel=0.1)


def test_rates_have_wilsons_interval():
    rate = rate_of([0, 0, 0, 0], range(4))
    assert rate["high"] == pytest.approx(binomtest(0, 4).proportion_ci(method="wilson").high)


def test_measurements():
    found = measure(mask(np.s_[10:11, 10:50], np.s_[60:70, 60:70], spacing=(0.5, 0.5)))
    assert found == {
        "lesions": 2,
        "area_px": 140,
        "diameter_px": 40,
        "area_mm2": 35,
        "volume_ml": None,
        "diameter_mm": 20,
    }
