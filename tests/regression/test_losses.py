import json

import pytest

from regression.seeded_run import LOSSES_PATH, compute_curves


def test_seeded_sft_and_grpo_reproduce_the_stored_losses(tmp_path):
    expected = json.loads(LOSSES_PATH.read_text())
    # The tolerance covers the rounding of other processors and thread counts.
    assert compute_curves(tmp_path) == {
        name: pytest.approx(values, rel=1e-3, abs=2e-6) for name, values in expected.items()
    }
