import numpy as np
import pytest

from edge.errors import UserError
from evaluation.datasets import load_dataset
from tests.support.datasets import write
from training.pictures import Pictures
from training.teacher import teacher_features


@pytest.fixture
def pictures(blocks):
    return Pictures(load_dataset(blocks).train[:1], 64)


def test_features_are_cached_until_the_teachers_weights_change(pictures, tmp_path, monkeypatch):
    answers = iter([1, 2])
    monkeypatch.setattr("training.teacher._extract", lambda *_: [np.array(next(answers))])
    for weights, expected in (("old", 1), ("old", 1), ("new", 2)):
        write(tmp_path / "model.safetensors", weights)
        assert teacher_features(str(tmp_path), pictures, None) == [expected]


def test_a_folder_without_a_model_is_refused(pictures, tmp_path):
    with pytest.raises(UserError, match="cannot load the teacher"):
        teacher_features(str(tmp_path), pictures, None)
