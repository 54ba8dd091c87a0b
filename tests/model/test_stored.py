"""Files saved by each release give their original outputs. tests/stored has one directory each."""

import pickle
import warnings
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from stored.generate import build_weights_model

import gi_keras as gi

PATHS = sorted((Path(__file__).parents[1] / "stored").glob("*.*/*.*"))
MODEL_PATHS = [path for path in PATHS if path.suffix != ".npz"]
PICKLE_PATHS = [path for path in PATHS if path.suffix == ".pickle"]


def format_id(path):
    return f"{path.parent.name}/{path.name}"


def load_outputs(path):
    return dict(np.load(path.with_name(f"{path.name.split('.')[0]}.npz")))


def load_stored(path, input_shape=None):
    """Keras reports a variable that it could not restore as a `UserWarning`."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        if path.suffix == ".keras":
            return gi.load_model(path, safe_mode=True)
        if path.suffix == ".pickle":
            warnings.filterwarnings("ignore", "Trying to unpickle estimator")
            return pickle.loads(path.read_bytes())
        model = build_weights_model()
        model.build(input_shape)
        model.load_weights(path)
        return model


def test_no_stored_file_of_release_0_1_is_missing():
    suffixes = [path.suffix for path in MODEL_PATHS if path.parent.name == "0.1"]
    assert [suffixes.count(suffix) for suffix in (".keras", ".h5", ".pickle")] == [11, 1, 2]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=format_id)
def test_a_stored_model_loads_completely_and_gives_its_original_outputs(path):
    expected = load_outputs(path)
    x = expected.pop("x")
    expected.pop("predict", None)
    explanation = gi.explain(load_stored(path, x.shape), x)
    for name, array in expected.items():
        np.testing.assert_allclose(getattr(explanation, name), array, 1e-6, 1e-5, err_msg=name)


@pytest.mark.parametrize("path", PICKLE_PATHS, ids=format_id)
def test_a_stored_estimator_predicts_by_column_name_and_can_be_cloned(path):
    estimator, expected = load_stored(path), load_outputs(path)
    frame = pd.DataFrame(expected["x"]).add_prefix("g").iloc[:, ::-1]
    assert estimator.predict(frame).tolist() == pytest.approx(expected["predict"].tolist())
    assert clone(estimator).get_params()["steps"] == 400


def test_a_damaged_or_foreign_file_gets_a_clear_error(tmp_path):
    content, path = MODEL_PATHS[0].read_bytes(), tmp_path / "model.keras"
    corrupted = bytearray(content)
    corrupted[len(content) // 2] ^= 1
    for invalid_content in (content[:-100], corrupted, b"", b"gene,value\n"):
        path.write_bytes(invalid_content)
        with pytest.raises(ValueError, match="damaged, or no"):
            gi.load_model(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "")
    with pytest.raises(ValueError, match="damaged, or no"):
        gi.load_model(path)
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(path)
    with pytest.raises(ValueError, match="without GI layers"):
        gi.load_model(path)
