"""Atomic writes, versioned documents and archives of arrays."""

import json
import zipfile

import numpy as np
import pytest
import tree

from berus.files import Format, Selected, atomic_write, numbered

FORMAT = Format("example", 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(path):
    def write():
        with atomic_write(path) as file:
            file.write(b"new")
            assert path.read_bytes() == b"old"
            raise KeyboardInterrupt

    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write()
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_the_longest_file_name(tmp_path):
    FORMAT.write(tmp_path / ("n" * 255), {"a": 1})
    assert FORMAT.read(tmp_path / ("n" * 255)) == {"a": 1}


@pytest.mark.parametrize("name", ["absent/file", "folder"])
def test_an_error_names_the_users_path(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="Errno") as caught:
        FORMAT.write(tmp_path / name, {})
    assert (caught.value.filename, caught.value.filename2) == (str(tmp_path / name), None)
    assert [file.name for file in tmp_path.iterdir()] == ["folder"]


def test_a_document_has_a_header_and_older_versions_open(path):
    Format("example", 1).write(path, {"a": [1]})
    assert json.loads(path.read_text()) == {"format": "example", "version": 1, "a": [1]}
    assert FORMAT.read(path) == {"a": [1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (b"\xff\xfe\xfd", "is damaged"),
        pytest.param(b"[" * 100_000, "is damaged", id="deep"),
        (b"[]", "is not a example file"),
        (b'{"format": "other", "version": 1}', "is not a example file"),
        (b'{"format": "example"}', "is damaged"),
        (b'{"format": "example", "version": 3}', "has format version 3; .* up to 2. Upgrade"),
    ],
)
def test_a_bad_document_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"file {message}"):
        FORMAT.read(path)


def test_an_archive_keeps_values_dtypes_and_order(path):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = {
        "scalar": np.array(True),
        "empty": np.zeros((0, 3), np.uint64),
        "layouts": {"by_row": grid, "by_column": grid.T, "strided": grid[:, ::2]},
        "list": numbered(np.full(2, n) for n in range(12)),
    }
    FORMAT.write_archive(path, {"a": 1}, {**arrays, "empty_folder": {}})
    document, read = FORMAT.read_archive(path)
    assert document == {"a": 1}
    tree.map_structure(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), read, arrays)
    assert [array[0] for array in read["list"].values()] == list(range(12))


def test_selected_rows_are_written_as_an_array_that_numpy_reads(path):
    array, rows = np.arange(900_000).reshape(-1, 3), np.arange(0, 300_000, 2)
    FORMAT.write_archive(path, {}, {"some": Selected(array, rows), "no": Selected(array, rows[:0])})
    with np.load(path) as loaded:
        for arrays in loaded, FORMAT.read_archive(path)[1]:
            np.testing.assert_array_equal(arrays["some"], array[::2])
            assert arrays["no"].shape == (0, 3)


def test_no_flipped_bit_changes_an_archive_unnoticed(path):
    FORMAT.write_archive(path, {"a": 1}, {"x": np.arange(3000), "y": {"z": np.ones(2)}})
    whole, reported = path.read_bytes(), 0
    for position in [*range(400), *range(len(whole) - 450, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 1
        path.write_bytes(damaged)
        try:
            document, arrays = FORMAT.read_archive(path)
        except ValueError as error:
            reported += "is damaged" in str(error)
            continue
        assert document == {"a": 1}
        assert tree.map_structure(list, arrays) == {"x": list(range(3000)), "y": {"z": [1, 1]}}
    assert reported > 500


def test_pickles_are_neither_written_nor_read(path):
    objects = np.array([{}], object)
    with pytest.raises(ValueError, match="allow_pickle"):
        FORMAT.write_archive(path, {}, {"x": objects})
    with zipfile.ZipFile(path, "x") as archive:
        archive.writestr("document.json", FORMAT.dumps({"arrays": ["x"]}))
        with archive.open("x.npy", "w") as member:
            np.save(member, objects)
    with pytest.raises(ValueError, match="is damaged"):
        FORMAT.read_archive(path)


def test_a_newer_archive_asks_for_an_upgrade_whatever_it_holds(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("document.json", Format("example", 3).dumps({}))
        archive.writestr("x.npy", "something new")
    with pytest.raises(ValueError, match="Upgrade berus"):
        FORMAT.read_archive(path)
