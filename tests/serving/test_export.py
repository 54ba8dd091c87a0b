import json
import pickle
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import client
import data
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from support import (
    EAGER,
    LOSS,
    FixedGroups,
    build_head,
    build_model,
    generate_bars,
    generate_modules,
    mark_trained,
    randomize_weights,
    run_python,
)
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

import gi_keras as gi

X, Y, _ = generate_bars(64)
STORED = Path(__file__).parents[2] / "saved_models" / "digits"
EXACT, CLOSE = (
    ("groups", "mask", "selected", "salience", "regime"),
    ("values", "reconstruction", "predictions"),
)


def assert_same_outputs(served, explanation, atol=1e-4):
    for name in EXACT:
        np.testing.assert_array_equal(served[name], getattr(explanation, name), name)
    is_table = explanation.inputs.ndim == 2
    assert ("contributions" in served) == is_table
    for name in CLOSE + ("contributions", "baseline") * is_table:
        np.testing.assert_allclose(
            served[name], getattr(explanation, name), atol=atol, err_msg=name
        )


def load_signatures(version):
    return tf.saved_model.load(version).signatures


def run_c_api(version, *batches):
    proto = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    signature = proto.meta_graphs[0].signature_def["explain"]
    fetches = {name: info.name for name, info in signature.outputs.items() if name != "label"}
    requests = [(str(version), {signature.inputs["x"].name: x}, fetches) for x in batches]
    program = [sys.executable, Path(__file__).with_name("c_api.py")]
    process = subprocess.run(program, input=pickle.dumps(requests), capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    return pickle.loads(process.stdout)


@pytest.fixture(scope="module")
def estimator(tmp_path_factory):
    x, _, factors = generate_modules(600, regimes=2)
    frame = pd.DataFrame(100 * x + 7).add_prefix("gène ")
    model = gi.GIClassifier(3, random_state=0, steps=200)
    model.fit(frame, np.where(factors[:, 0] > 0, "ill", "well"))
    return model, frame, gi.export(model, tmp_path_factory.mktemp("estimator"), example=frame)


@pytest.mark.parametrize(
    ("options", "policy"),
    [
        ({}, "mixed_bfloat16"),
        ({"generator": "mlp", "objective": "joint"}, "mixed_float16"),
        ({"generator": "dense", "predictor": "with a seed generator"}, "float32"),
    ],
)
@pytest.mark.slow
def test_the_export_answers_as_explain_does_without_xla_or_noise(options, policy, tmp_path):
    keras.mixed_precision.set_global_policy(policy)
    if "predictor" in options:
        options = options | {"predictor": build_head(layers.Dropout(0.5))}
    model = build_model(3, 2, **options)
    model.fit(X, Y, epochs=2, verbose=0)
    version = gi.export(model, tmp_path)
    assert b"_XlaMustCompile" not in (version / "saved_model.pb").read_bytes()
    served = load_signatures(version)
    assert sorted(served) == ["explain", "serving_default"]
    for rows in (X[:1], X):
        assert_same_outputs(served["explain"](x=rows), model.explain(rows), atol=0.02)
    first, second = (served["serving_default"](x=X) for _ in range(2))
    assert list(first) == ["predictions"]
    np.testing.assert_array_equal(first["predictions"], second["predictions"])


def test_a_layer_that_draws_noise_at_inference_resamples_it_for_each_request(tmp_path):
    x = keras.Input(X.shape[1:])
    model = keras.Model(x, layers.Dropout(0.5)(gi.GroupBottleneck(2, 2)(x), training=True))
    serve = load_signatures(gi.export(mark_trained(model), tmp_path))["serving_default"]
    first, second = (serve(x=X.astype("float32") + 1)["predictions"].numpy() for _ in range(2))
    assert (first != second).mean() == pytest.approx(0.5, abs=0.1)


def test_tied_groups_are_the_same_in_the_export(tmp_path):
    model = build_model(5, 3, generator=FixedGroups(np.arange(5), 5))
    x = np.ones((4, 5), "float32")
    explanation = model.explain(x)
    version = gi.export(mark_trained(model), tmp_path)
    assert_same_outputs(load_signatures(version)["explain"](x=x), explanation)


def test_served_contributions_of_a_stock_model_equal_those_of_explain(tmp_path):
    """One batch has rows with both exact and sampled Shapley values."""
    x = np.random.default_rng(0).normal(size=(12, 14)).astype("float32")
    bottleneck = gi.GroupBottleneck(14, generator=FixedGroups(np.arange(14), 14), objective="joint")
    model = keras.Sequential([keras.Input((14,)), bottleneck, build_head(layers.Dense(8, "tanh"))])
    randomize_weights(model)
    last_bias = bottleneck.selector.networks[0].layers[-1].bias
    last_bias.assign(last_bias + 6)
    explanation = gi.explain(model, x)
    assert explanation.selected.sum(axis=1).min() <= 10 < explanation.selected.sum(axis=1).max()
    version = gi.export(mark_trained(model), tmp_path)
    assert_same_outputs(load_signatures(version)["explain"](x=x), explanation)


def test_an_estimator_brings_its_names_and_excludes_its_training_row_hashes(estimator):
    model, frame, version = estimator
    served = load_signatures(version)["explain"](x=frame.to_numpy("float32"))
    assert [label.decode() for label in served["label"].numpy()] == list(model.predict(frame))
    names = json.loads((version / "assets.extra" / "names.json").read_text())
    assert (names["features"], names["classes"]) == (list(frame.columns), ["ill", "well"])
    assert_same_outputs(served, explanation := model.explain(frame), atol=1e-2)
    assert names["groups"] == [explanation.get_group_names(regime) for regime in (0, 1)]
    shapes = [shape for _, shape in tf.train.list_variables(str(version / "variables/variables"))]
    assert list(model.model_.encoder.fingerprints.hashes.shape) not in shapes


@pytest.mark.slow
def test_the_c_api_loads_it_and_refuses_bad_requests(estimator):
    model, frame, version = estimator
    x = frame.to_numpy("float32")
    wrong = [x.reshape(-1, 48), x[:, :1], x[0], x * np.nan]
    served, *errors = run_c_api(version, x, *wrong)
    assert_same_outputs(served, model.explain(frame), atol=1e-2)
    assert all("[?,24]" in error for error in errors[:3])
    assert "`x` must be finite" in errors[3]


@pytest.mark.slow
def test_saved_model_cli_and_a_process_without_keras(estimator, tmp_path):
    model, frame, version = estimator
    np.save(tmp_path / "x.npy", frame.to_numpy("float32"))
    cli = [Path(sys.executable).with_name("saved_model_cli"), "run", "--dir", version]
    cli += ["--tag_set", "serve", "--signature_def", "explain", "--inputs", "x=x.npy"]
    subprocess.run([*cli, "--outdir", "out"], cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out/mask.npy"), model.explain(frame).mask)
    code = f"""
import sys
sys.modules["keras"] = sys.modules["gi_keras"] = None
import numpy as np, tensorflow as tf
served = tf.saved_model.load({str(version)!r}).signatures["serving_default"]
np.save("probabilities.npy", served(x=np.load("x.npy"))["predictions"])
"""
    run_python(code, tmp_path)
    np.testing.assert_allclose(
        np.load(tmp_path / "probabilities.npy"), model.predict_proba(frame), atol=1e-4
    )


def run_warm_up(version):
    """Runs each warm-up request, and returns the signatures that they name."""
    served, named = load_signatures(version), set()
    path = version / "assets.extra" / "tf_serving_warmup_requests"
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        named.add(name := request.model_spec.signature_name)
        served[name](**{key: tf.constant(tf.make_ndarray(x)) for key, x in request.inputs.items()})
    return named


def test_the_warm_up_requests_run(estimator):
    assert run_warm_up(estimator[2]) == {"explain", "serving_default"}


def test_several_inputs_keep_their_names_and_text_its_lookup_table(tmp_path):
    text, age = keras.Input((), dtype="string", name="text"), keras.Input((1,), name="age")
    tokens = layers.TextVectorization(vocabulary=["a", "good", "bad"], output_sequence_length=4)(
        text
    )
    words = gi.GroupBottleneck(2, 1)(layers.Embedding(5, 3, mask_zero=True)(tokens))
    pooled = layers.Concatenate()([layers.GlobalAveragePooling1D()(words), age])
    model = keras.Model([text, age], layers.Dense(2)(pooled))
    x = [np.array(["a good day", "bad a"]), np.array([[30], [40]], "float32")]
    explanation, version = gi.explain(model, x), gi.export(mark_trained(model), tmp_path)
    assert (explanation.groups[..., 0] == -1).sum(axis=1).tolist() == [1, 2]
    assert_same_outputs(
        load_signatures(version)["explain"](text=tf.constant(x[0]), age=x[1]), explanation
    )
    assert len(run_warm_up(version)) == 2


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.middle, self.back = gi.GroupBottleneck(2, 1), build_head()

    def call(self, x, training=None):
        return self.back(self.middle(x))


def build_sequential():
    return keras.Sequential([layers.Rescaling(2.0), gi.GroupBottleneck(2, 1), build_head()])


@pytest.mark.parametrize("build", [Subclassed, build_sequential, build_model])
@pytest.mark.slow
def test_any_model_exports_here_and_the_keras_way(build, tmp_path):
    model = build()
    model.compile("adam", LOSS, **EAGER)
    model.fit(X, Y, verbose=0)
    explanation = gi.explain(model, X[:5])
    assert_same_outputs(
        load_signatures(gi.export(model, tmp_path))["explain"](x=X[:5]), explanation
    )
    model.export(tmp_path / "stock", verbose=False)
    stock = tf.saved_model.load(tmp_path / "stock")
    np.testing.assert_allclose(stock.serve(X[:5]), explanation.predictions, atol=1e-5)


def test_a_version_appears_atomically_and_is_never_overwritten(tmp_path, monkeypatch):
    model = build_model(predictor=build_head())
    model.build(X.shape)
    with pytest.raises(ValueError, match="Train the model before exporting"):
        gi.export(model, tmp_path)
    mark_trained(model)
    (tmp_path / "007").mkdir()
    (tmp_path / "notes").mkdir()
    rename = Path.rename

    def rename_after_concurrent_export(source, target):
        if target.name == "8":
            target.mkdir()
            (target / "theirs").touch()
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_after_concurrent_export)
    assert gi.export(model, tmp_path) == tmp_path / "9"
    assert [path.name for path in (tmp_path / "8").iterdir()] == ["theirs"]
    assert (tmp_path / "9").stat().st_mode == (tmp_path / "notes").stat().st_mode

    def raise_disk_full(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(tf.io, "TFRecordWriter", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        gi.export(model, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["007", "8", "9", "notes"]


@pytest.mark.slow
def test_the_stored_export_reads_digits():
    _, (x, y), _ = data.load_bundled_digits()
    (served,) = run_c_api(STORED / "1", x.astype("float32"))
    assert (served["predictions"].argmax(axis=1) == y).mean() > 0.93
    assert (served["mask"] * x).sum() > 0.8 * x.sum()


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs TF Serving")
def test_the_client_against_a_real_server(capsys):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        grpc, rest = a.getsockname()[1], b.getsockname()[1]
    flags = [f"--port={grpc}", f"--rest_api_port={rest}", f"--model_base_path={STORED}"]
    server = subprocess.Popen(["tensorflow_model_server", "--model_name=digits", *flags])
    try:
        for _ in range(120):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", rest)) == 0:
                    break
            time.sleep(0.5)
        client.main([f"127.0.0.1:{rest}"])
        client.main([f"127.0.0.1:{grpc}", "--grpc"])
    finally:
        server.kill()
    assert capsys.readouterr().out.count("Predicted 7; the label is 7.") == 2
