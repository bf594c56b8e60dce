"""A loaded model, whatever happens to its file or its process."""

import json
import os
import resource
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import oarlock
import pytest
import safetensors.numpy
from gguf_files import write_gguf
from numpy.testing import assert_array_equal


def write_as_gguf(path, tensors):
    write_gguf(path, {name: (tensor, None) for name, tensor in tensors.items()})


WRITERS = {
    "packed": lambda path, tensors: oarlock.save(
        path, {name: oarlock.pack(each) for name, each in tensors.items()}
    ),
    "safetensors": lambda path, tensors: safetensors.numpy.save_file(tensors, path),
    "gguf": write_as_gguf,
}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    def write_filled(name, value, shape=(16, 512)):
        WRITERS[request.param](tmp_path / name, dict.fromkeys("ab", np.full(shape, value, np.float32)))
        return tmp_path / name

    return write_filled


def values_of(item):
    return item.to_dense() if isinstance(item, oarlock.PackedWeight) else item


def copy_and_put_the_time_back(other, path):
    before = path.stat()
    shutil.copyfile(other, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [shutil.copyfile, copy_and_put_the_time_back, lambda _, path: os.truncate(path, 0)]
)
def test_a_file_that_is_written_over_changes_nothing_that_was_taken(write, change):
    other, path = write("other", 2), write("model", 1)
    model = oarlock.load(path)
    taken = model["a"]
    change(other, path)
    for item in taken, model["a"], model.read("a"):
        assert_array_equal(values_of(item), 1)
    with pytest.raises(ValueError, match=r"has changed since it was opened|is damaged"):
        model["b"]


@pytest.mark.parametrize(
    "change",
    [
        os.replace,
        lambda _, path: path.unlink(),
        lambda _, path: path.chmod(0o400),
        lambda _, path: path.rename(path.with_name("moved")),
        lambda _, path: os.link(path, path.with_name("link")),
    ],
)
def test_a_change_to_its_name_or_permissions_does_no_harm(write, change):
    other, path = write("other", 2), write("model", 1)
    model = oarlock.load(path)
    change(other, path)
    assert_array_equal(values_of(model["a"]), 1)


def test_only_map_maps_and_a_tensor_does_not_hold_its_file_open(write):
    path = write("model", 1)
    descriptors, maps = Path("/proc/self/fd"), Path("/proc/self/maps")
    before = len(list(descriptors.iterdir()))
    taken = oarlock.load(path)["a"]
    assert len(list(descriptors.iterdir())) <= before
    assert str(path) not in maps.read_text()
    mapped = oarlock.load(path, map=True)
    assert str(path) in maps.read_text()
    assert_array_equal(values_of(mapped["a"]), values_of(taken))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_takes_tensors_that_a_thread_of_its_parent_was_taking(write):
    path = write("model", 1, (2048, 2048))
    models, is_done = [oarlock.load(path)], threading.Event()

    def keep_taking():
        while not is_done.is_set():
            models[0] = oarlock.load(path)
            models[0]["a"]

    thread = threading.Thread(target=keep_taking)
    thread.start()
    try:
        for _ in range(8):
            is_done.wait(0.003)
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(60)
                    os._exit(any((values_of(models[0][name]) != 1).any() for name in "ba"))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        is_done.set()
        thread.join()


def test_a_header_that_another_program_wrote_out_again_opens_unless_it_says_something_else(tmp_path):
    path, matrix = tmp_path / "model", np.arange(6.0).reshape(2, 3)
    oarlock.save(path, {"w": oarlock.pack(matrix), "t": matrix}, {"note": "é"})
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(tensors, path, metadata)
    assert_array_equal(oarlock.load(path)["w"].to_dense(), matrix)
    safetensors.numpy.save_file(tensors | {"t": matrix.reshape(3, 2)}, path, metadata)
    with pytest.raises(ValueError, match="header is damaged"):
        oarlock.load(path)


def test_an_index_of_half_a_million_tensors(tmp_path):
    shard_of = {}
    for layer in range(5):
        shard = f"model-{layer + 1:05}-of-00005.safetensors"
        names = [f"model.layers.{layer}.mlp.experts.{expert}.down_proj.weight" for expert in range(100_000)]
        header = json.dumps(
            {name: {"dtype": "U8", "shape": [], "data_offsets": [n, n + 1]} for n, name in enumerate(names)}
        ).encode()
        (tmp_path / shard).write_bytes(
            len(header).to_bytes(8, "little") + header + bytes([layer]) * len(names)
        )
        shard_of |= dict.fromkeys(names, shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}, indent=2))
    model = oarlock.load(tmp_path)
    assert (len(model), model[names[-1]]) == (500_000, 4)


def test_pack_model_loses_no_calibration(tmp_path):
    source, moments = tmp_path / "source", tmp_path / "moments"
    oarlock.save(source, {"a": np.ones((2, 32)), "b": np.ones((2, 32))})
    oarlock.save(moments, {"a": np.eye(32)})
    storages = {"a": "int4", "b": "int4"}
    with pytest.raises(ValueError, match="holds the calibration"):
        oarlock.pack_model(source, moments, storages, calibration=oarlock.load(moments))
    with pytest.raises(ValueError, match="'c', which the model lacks"):
        oarlock.pack_model(source, tmp_path / "out", storages, calibration={"a": np.eye(32), "c": np.eye(32)})


@pytest.mark.parametrize("change", ["chdir", "rename"])
def test_a_model_remembers_its_configuration_and_its_files(tmp_path, monkeypatch, change):
    folder, config = tmp_path / "a", '{"quantization_config": {"checkpoint_format": "gptq_v2"}}'
    folder.mkdir()
    oarlock.save(folder / "model.safetensors", {"a": np.ones(2)})
    (folder / "config.json").write_text(config)
    (folder / "source.spm").write_text("tokens")
    monkeypatch.chdir(tmp_path)
    model = oarlock.load("a")
    if change == "chdir":
        monkeypatch.chdir(folder)
    else:
        folder = folder.rename(tmp_path / "b")
    oarlock.pack_model(model, tmp_path / "out", {})
    assert oarlock.load(tmp_path / "out").metadata["config.json"] == config
    for name in "model.safetensors", "source.spm":
        with pytest.raises(ValueError, match="write to another file"):
            oarlock.pack_model(model, folder / name, {})


def open_files():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_a_file_is_closed_once_it_is_mapped_or_all_taken(write):
    path, before = write("model", 1), open_files()
    mapped, taken = oarlock.load(path, map=True), oarlock.load(path)
    taken["a"], taken["b"]
    assert open_files() <= before
    write("other", 2).replace(path)
    for item in mapped["a"], mapped.read("b"), taken["a"], taken.read("b"):
        assert_array_equal(values_of(item), 1)


@pytest.mark.parametrize("mapped", [None, True])
def test_more_files_than_may_be_open(tmp_path, mapped):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = 2 * open_files() + 100
    shard_of = {str(n): f"{n}.safetensors" for n in range(count)}
    for name, shard in shard_of.items():
        safetensors.numpy.save_file({name: np.array([int(name)])}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    resource.setrlimit(resource.RLIMIT_NOFILE, (count - 20, limits[1]))
    try:
        whole = oarlock.load(tmp_path, map=mapped)
        parts = [oarlock.load(tmp_path / shard, map=mapped) for shard in shard_of.values()]
        assert [whole.read(name)[0] for name in shard_of] == list(range(count))
        assert [part.read(str(n))[0] for n, part in enumerate(parts)] == list(range(count))
        (tmp_path / "1.safetensors").replace(tmp_path / "0.safetensors")
        if mapped:
            assert parts[0]["0"] == 0
        else:
            with pytest.raises(ValueError, match="was not kept open"):
                parts[0]["0"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
