"""What a release stored opens, and means the same, in every later one."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import stored_model_video

from msbrnn_jax import Detector

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", [1])
def test_a_stored_model_gives_its_scores(tmp_path, version):
    expected = json.loads((STORED / f"scores_{version}.json").read_text())
    result = Detector.load(STORED / f"model_{version}").detect(stored_model_video(tmp_path))
    assert result.classes == expected["classes"]
    np.testing.assert_allclose(result.scores, expected["scores"], atol=0.02)
