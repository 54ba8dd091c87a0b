import os
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import export_digits
import genes
import numpy as np
import pandas as pd
import pytest
import tabular
import transformer
import two_workers
from support import generate_modules

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def parse_accuracies(text):
    return [float(number) for number in re.findall(r"accuracy (\d\.\d+)", text)]


@pytest.mark.parametrize(("example", "epochs"), [(tabular, "40"), (transformer, "5")])
def test_a_model_is_accurate_before_and_after_the_layer_is_added(example, epochs, capsys):
    example.main(["--epochs", epochs])
    before, after = parse_accuracies(capsys.readouterr().out)
    assert min(before, after) > 0.85


@pytest.mark.usefixtures("_disable_xla")
def test_export_digits(tmp_path, capsys):
    export_digits.main([str(tmp_path), "--epochs", "1"])
    assert parse_accuracies(capsys.readouterr().out)[0] > 0.7
    assert (tmp_path / "1" / "saved_model.pb").exists()


def test_two_workers_end_with_the_same_trained_weights():
    process = subprocess.run([sys.executable, two_workers.__file__], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    first, second = re.findall(r"weights (\w+)", process.stdout)
    assert first == second
    assert min(parse_accuracies(process.stdout)) > 0.9


def generate_table():
    x, _, factors = generate_modules(90, d=9)
    return pd.DataFrame(x).add_prefix("gène ").assign(state=np.where(factors[:, 0] > 0, "a", "b"))


def test_genes_on_a_users_table(tmp_path, capsys):
    generate_table().to_csv(tmp_path / "table.tsv", sep="\t", encoding="utf-8-sig")
    options = ["--label", "state", "--steps", "50", "--output", str(tmp_path / "genes.png")]
    genes.main([str(tmp_path / "table.tsv"), *options])
    out = capsys.readouterr().out
    assert out.count("of 9 genes selected") == out.count("groups alone") == 3
    assert "gène 0" in out
    assert (tmp_path / "genes.png").exists()


def test_genes_names_a_column_of_text(tmp_path, capsys):
    generate_table().assign(donor="d1").to_csv(tmp_path / "table.csv")
    with pytest.raises(SystemExit):
        genes.main([str(tmp_path / "table.csv"), "--label", "state"])
    assert "'donor'" in capsys.readouterr().err


def test_genes_reads_past_stray_spaces_and_empty_lines(tmp_path):
    (tmp_path / "table.csv").write_text("a, b, state,\n1, 2, T cell ,\n,,,\n3, 4,T  cell,\n")
    x, y = genes.read_table(Namespace(table=tmp_path / "table.csv", label="state", index=None))
    assert x.to_dict("list") == {"a": [1, 3], "b": [2, 4]}
    assert list(y) == ["T cell", "T cell"]


def test_run_py_prints_no_start_up_log(tmp_path):
    (tmp_path / "script.py").write_text("import keras\nprint(float(keras.ops.ones(())))")
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    # The package is installed already.
    code = "import run, sys; run.install_package = len; run.PYTHON = sys.executable; "
    code += f"run.main({str(tmp_path / 'script.py')!r})"
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert (process.stdout, process.stderr) == ("1.0\n", "")
