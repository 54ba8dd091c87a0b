import re
from pathlib import Path

import digits
import matplotlib.image
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from gi_keras.plot.image_grid import DARK_FILL, LIGHT_FILL
from gi_keras.plot.style import get_group_colors

pytestmark = pytest.mark.slow

DEBIAN_FILES = Path("/usr/share/datasets/fashion-mnist")
IMAGE_SIZE, TILE_SIZE = 28, 30  # A tile is an image plus a gap of 2 pixels.


@pytest.fixture
def run_example(tmp_path, capsys, monkeypatch):
    """Return a function that runs the example and returns its accuracy and the saved RGB grid."""
    figures, original_savefig = [], Figure.savefig

    def record_figure(figure, *args, **kwargs):
        figures.append(figure)
        original_savefig(figure, *args, **kwargs)

    def run_main(arguments):
        output_path = tmp_path / "groups.png"
        digits.main([*arguments, "--epochs", "1", "--output", str(output_path)])
        accuracy = float(re.search(r"Test accuracy (\d\.\d+)", capsys.readouterr().out)[1])
        (figure,) = figures
        height, width, _ = matplotlib.image.imread(output_path).shape
        assert (width, height) == pytest.approx(100 * figure.get_size_inches(), abs=1)
        return accuracy, np.asarray(figure.axes[0].images[0].get_array())

    monkeypatch.setattr(Figure, "savefig", record_figure)
    yield run_main
    pyplot.close("all")


def parse_grid(grid, row_count, column_count, num_groups):
    """Validate the grid's tiles, and return each pixel's intensity, group index and selection."""
    assert grid.shape == (row_count * 3 * TILE_SIZE, column_count * TILE_SIZE, 3)
    tiles = grid.reshape(row_count, 3, TILE_SIZE, column_count, TILE_SIZE, 3)
    tiles = tiles[:, :, :IMAGE_SIZE, :, :IMAGE_SIZE].transpose(1, 0, 3, 2, 4, 5)
    images, group_tiles, selection_tiles = tiles.reshape(3, -1, IMAGE_SIZE**2, 3)

    has_color = np.isclose(group_tiles[..., None, :], get_group_colors(num_groups)).all(axis=-1)
    assert has_color.any(axis=-1).all()
    groups = has_color.argmax(axis=-1)

    is_filled = np.isclose(selection_tiles[..., None, :], [DARK_FILL, LIGHT_FILL]).all(axis=-1)
    is_selected = ~is_filled.any(axis=-1)
    assert 0 < is_selected.mean() < 1
    np.testing.assert_array_equal(selection_tiles[is_selected], images[is_selected])
    for image_groups, mask in zip(groups, is_selected, strict=True):
        selected_groups = np.unique(image_groups[mask])
        assert len(selected_groups) <= 1
        np.testing.assert_array_equal(mask, np.isin(image_groups, selected_groups))
    return images[..., 0], groups, is_selected


def test_bundled_digits(run_example):
    accuracy, grid = run_example([])
    assert accuracy > 0.8
    intensity, groups, is_selected = parse_grid(grid, row_count=1, column_count=10, num_groups=2)
    assert all(set(image_groups) == {0, 1} for image_groups in groups)
    assert is_selected[intensity > 0.75].mean() > 0.9  # Ink
    assert is_selected[intensity == 0].mean() < 0.1  # Background


@pytest.fixture
def prepared_fashion_mnist(tmp_path, monkeypatch):
    """Prepare the real builder from Debian's files, with all network access disabled."""
    if not DEBIAN_FILES.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import checksums, downloader
    from tensorflow_datasets.core.utils import gcs_utils

    def reject_download(*args, **kwargs):
        raise AssertionError("The test must not download anything.")

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(downloader._Downloader, "download", reject_download)
    builder = tfds.builder("fashion_mnist", data_dir=tmp_path / "data", try_gcs=False)
    for url, info in builder.url_infos.items():  # Debian recompresses the files.
        builder.url_infos[url] = checksums.compute_url_info(DEBIAN_FILES / info.filename)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(
            manual_dir=DEBIAN_FILES, try_download_gcs=False, max_examples_per_split=3000
        )
    )
    return tmp_path / "data"


@pytest.mark.usefixtures("_disable_xla")
def test_fashion_mnist_through_tensorflow_datasets(prepared_fashion_mnist, run_example):
    accuracy, grid = run_example(["fashion_mnist", "--data-dir", str(prepared_fashion_mnist)])
    assert accuracy > 0.6
    _, groups, _ = parse_grid(grid, row_count=1, column_count=10, num_groups=2)
    assert set(groups.flat) == {0, 1}


@pytest.mark.usefixtures("_disable_xla")
def test_rendered_letters_in_three_groups(run_example):
    accuracy, grid = run_example(["rendered_letters", "--groups", "3", "--styles", "2"])
    assert accuracy > 0.4
    _, groups, _ = parse_grid(grid, row_count=4, column_count=13, num_groups=3)
    assert len(np.unique(groups)) >= 2
