"""Upstream checkpoints of other shapes and origins than the fixtures have, and those that are refused."""

import collections
import copy
import os
import sys
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from edge.errors import UserError
from export.weights import load_weights, starting_network
from networks.checkpoint import save_checkpoint
from networks.head import has_fitted_anchors
from networks.layers import Conv
from tests.export import upstream_stand_in as upstream
from tests.export.helpers import assert_exports_as
from tests.export.upstream_stand_in import custom_model, save
from tests.networks.helpers import assert_same_maps, enliven, picture


def stripped(model):
    return {"epoch": -1, "best_fitness": np.array([0.5]), "model": copy.deepcopy(model).half(), "ema": None}


@pytest.mark.parametrize(
    "shape",
    [
        {"width": 6, "classes": 1, "head": upstream.Detect},
        {"width": 12, "classes": 80, "per_level": 4},
        {"classes": 2, "head": upstream.IAuxDetect, "per_level": 1},
    ],
)
def test_any_table_width_and_class_count(tmp_path, shape):
    model = custom_model(**shape)
    network = load_weights(save(stripped(model), tmp_path / "Best Ü.pt"))
    assert "models" not in sys.modules and network.class_names == model.names
    assert_exports_as(network, model, tmp_path)
    save_checkpoint(network, tmp_path / "ours.safetensors")
    assert_same_maps(load_weights(tmp_path / "ours.safetensors"), network, 0)


@torch.no_grad()
def test_levels_are_put_finest_first(tmp_path):
    model = custom_model(head=upstream.IAuxDetect, coarse_first=True)
    network, head = load_weights(save(model, tmp_path / "init.pt")), model.model[-1]
    assert network.strides == [8, 16] and torch.equal(network.anchors, head.anchor_grid.view(2, 3, 2).flip(0))
    head.decodes = False
    wanted = [level.permute(0, 1, 4, 2, 3).flatten(1, 2) for level in model(picture())]
    torch.testing.assert_close(network(picture()), [wanted[i] for i in (1, 0, 3, 2)], rtol=0, atol=1e-3)


def test_the_averaged_weights_are_preferred(tmp_path):
    model = custom_model()
    content = {
        "model": enliven(custom_model(), seed=1).train(),
        "ema": model,
        "optimizer": torch.optim.SGD(model.parameters(), np.float64(0.01)).state_dict(),
        "extras": collections.defaultdict(list, seen=collections.deque([{1}, b"\xff"])),
    }
    assert_exports_as(load_weights(save(content, tmp_path / "last.pt")), model, tmp_path)


@pytest.mark.parametrize("head", [upstream.IDetect, upstream.IAuxDetect])
def test_a_fused_models_implicit_layers_are_not_applied_twice(tmp_path, head):
    path = save({"model": upstream.fuse(custom_model(head=head))}, tmp_path / "fused.pt")
    assert_exports_as(load_weights(path), custom_model(head=head), tmp_path)


def test_sync_batch_norm_with_its_own_epsilon(tmp_path):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(custom_model())
    model.model[1].bn.eps = 0.1
    assert_exports_as(load_weights(save(model, tmp_path / "sync.pt")), model, tmp_path)


def as_from_2022(model):
    """Torch 1.x kept OrderedDicts and fewer attributes; a GPU run may leave weights channels-last."""
    model = copy.deepcopy(model).half()
    for module in model.modules():
        for name in ("_modules", "_parameters", "_buffers"):
            vars(module)[name] = collections.OrderedDict(vars(module)[name])
        for name in ("recompute_scale_factor", "_forward_hooks_with_kwargs", "_is_full_backward_hook"):
            vars(module).pop(name, None)
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return {"model": model, "best_fitness": np.array([0.5])}


def test_a_file_from_torch_1_on_a_gpu(tmp_path):
    model, old = custom_model(), tmp_path / "old.pt"
    new = save(as_from_2022(model), tmp_path / "new.pt", device="cuda:0")
    with zipfile.ZipFile(new) as source, zipfile.ZipFile(old, "w") as target:
        assert b"cuda:0" in source.read("new/data.pkl")
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("data.pkl"):
                content = content.replace(b"numpy._core.", b"numpy.core.")
            if name.endswith(("data.pkl", "/version")) or "/data/" in name:
                target.writestr(name.replace("new/", "archive/"), content)
    assert_exports_as(load_weights(old), model, tmp_path)


def test_the_format_from_before_zip(tmp_path):
    model = custom_model()
    path = save(
        as_from_2022(model), tmp_path / "old.pt", device="cuda:1", _use_new_zipfile_serialization=False
    )
    assert_exports_as(load_weights(path), model, tmp_path)


@pytest.mark.parametrize(
    ("stored", "names"),
    [({1: "b", 0: "a", 2: "c"}, ["a", "b", "c"]), ([7, 8, 9], ["7", "8", "9"]), (["stale"], ["0", "1", "2"])],
)
def test_class_names_as_dataset_files_give_them(tmp_path, stored, names):
    model = custom_model()
    model.names = stored
    assert load_weights(save(model, tmp_path / "best.pt")).class_names == names


@pytest.mark.parametrize("zipped", [True, False])
def test_no_pickled_code_runs(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    content = {"model": custom_model(), "wandb_id": Trap()}
    load_weights(save(content, tmp_path / "best.pt", _use_new_zipfile_serialization=zipped))
    assert not (tmp_path / "sprung").exists()


def foreign_class(module, name):
    return type(name, (nn.Module,), {"__module__": module})


@pytest.mark.parametrize(
    ("place", "module", "name", "message"),
    [
        ("model.4", "models.common", "GhostConv", "layer 4 uses GhostConv"),
        ("model.16", "models.yolo", "IKeypoint", "layer 16 uses IKeypoint"),
        ("model.10.cv3.act", "models.common", "Mish", "layer 10 uses Mish"),
        (
            "model.1.attention",
            "models.common",
            "CBAM",
            r"layer 1 uses a modified Conv \(its attention is a CBAM",
        ),
        ("model.4", "models.common", "C3", "a YOLOv5 model"),
        ("", "models.yolo", "DetectionModel", "a YOLOv5 model"),
        ("", "ultralytics.nn.tasks", "DetectionModel", "YOLOv8"),
        ("", "some.classifier", "ResNet", r"some\.classifier\.ResNet, not a YOLOv7 model"),
    ],
)
def test_other_layers_and_families_are_refused_by_name(tmp_path, place, module, name, message):
    model, kind = custom_model(), foreign_class(module, name)
    if place:
        stranger = kind()
        stranger.f = -1
        model.set_submodule(place, stranger)
    else:
        model.__class__ = kind
    with pytest.raises(UserError, match=message):
        load_weights(save({"model": model}, tmp_path / "best.pt", kind))


@pytest.mark.parametrize(
    ("place", "setting", "value", "message"),
    [
        ("model.6.conv", "dilation", (2, 2), r"layer 6 uses a convolution with .*dilation \(2, 2\)"),
        ("model.6.conv", "padding_mode", "reflect", "reflect padding"),
        ("model.5.m", "padding", 1, "a max pool with"),
        ("model.11", "mode", "bilinear", "bilinear upsampling"),
        ("model.9", "d", 2, "Concat along axis 2"),
        ("model.1.conv", "weight", nn.Parameter(torch.ones(8, 4, 3, 3)), "a 1-channel picture"),
        ("model.13", "f", [10, -1], "two levels cannot share"),
        ("model.4", "f", [-1, 1], "do not fit together"),
        ("model.13", "f", [99, -1], "damaged"),
    ],
)
def test_settings_that_we_would_get_wrong_are_refused(tmp_path, place, setting, value, message):
    model = custom_model()
    setattr(model.get_submodule(place), setting, value)
    with pytest.raises(UserError, match=message):
        load_weights(save(model, tmp_path / "best.pt"))


@pytest.mark.filterwarnings("ignore")
def test_what_is_not_a_checkpoint_is_refused_by_name(tmp_path):
    torch.jit.trace(nn.Conv2d(3, 3, 1), picture()).save(str(tmp_path / "TorchScript.pt"))
    torch.save(custom_model().state_dict(), tmp_path / "state_dict.pt")
    with zipfile.ZipFile(tmp_path / "zip archive.pt", "w") as archive:
        archive.writestr("best.pt", "")
    (tmp_path / "empty.pt").touch()
    (tmp_path / "Git LFS.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "not a checkpoint.pt").write_text("<!DOCTYPE html>")
    (tmp_path / "folder.pt").mkdir()
    for path in [*tmp_path.iterdir(), tmp_path / "does not exist.pt"]:
        with pytest.raises(UserError, match=rf"\.pt.*{path.stem}"):
            load_weights(path)


@pytest.fixture(scope="module")
def sound_file(tmp_path_factory):
    return save(stripped(custom_model()), tmp_path_factory.mktemp("sound") / "best.pt")


@settings(max_examples=40)
@given(share=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_is_refused_or_harmless(sound_file, share, cut):
    content, damaged = bytearray(sound_file.read_bytes()), sound_file.with_name("damaged.pt")
    place = int(share * len(content))
    content[place] ^= 0x40
    damaged.write_bytes(content[:place] if cut else content)
    try:
        network = load_weights(damaged)
    except UserError as error:
        assert "damaged.pt" in str(error)
    else:
        assert_same_maps(network, load_weights(sound_file), 0)


@pytest.mark.parametrize("fused", [False, True])
@torch.no_grad()
def test_fine_tuning_starts_from_the_same_boxes(tmp_path, fused):
    model = custom_model(head=upstream.IAuxDetect)
    path = save(upstream.fuse(model) if fused else model, tmp_path / "best.pt")
    network = starting_network("yolov7", str(path), ["cat", "dog"], 128).eval()
    assert network.class_names == ["cat", "dog"] and has_fitted_anchors(network)
    bare = [node.name for node in network.nodes if isinstance(node.layer, Conv) and node.layer.norm is None]
    assert sorted(bare) == sorted(network.outputs) and len(bare) == 4
    for new, old in zip(network(picture()), load_weights(path)(picture()), strict=True):
        torch.testing.assert_close(
            new.unflatten(1, (3, 7))[:, :, :5], old.unflatten(1, (3, 8))[:, :, :5], rtol=0, atol=1e-3
        )


@pytest.mark.parametrize(("architecture", "width", "message"), [("sd", 1, "--arch"), (None, 0.5, "--width")])
def test_weights_are_not_silently_preferred_to_options(sound_file, architecture, width, message):
    with pytest.raises(UserError, match=message):
        starting_network(architecture, str(sound_file), ["cat"], 128, width)
