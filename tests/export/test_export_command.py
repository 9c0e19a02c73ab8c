import shlex
import shutil

import numpy as np
import onnx
import pytest

import yolov7sd
from calibration import calibrate
from calibration.settings import Settings
from edge.backends.onnx_runtime import open_session
from edge.engines.engine_file import read_record
from edge.errors import UserError
from edge.graph_edits import is_quantized
from edge.images import write_image
from edge.model_file import load_model
from export.options import parse_anchors, parse_names
from tests.export.helpers import export
from tests.support.models import scene


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_model_goes_beside_its_checkpoint_and_can_be_made_again(checkpoint, caplog):
    assert export(checkpoint) == 0 and "largest difference" in caplog.text
    assert export(checkpoint, "--names", "a, b b,ü", "--size", 200) == 0
    assert sorted(contents(checkpoint.parent)) == ["best.onnx", "best.safetensors"]
    info = load_model(checkpoint.with_suffix(".onnx"))[1]
    assert (info.class_names, info.trained_size) == (("a", "b b", "ü"), 224)


@pytest.mark.parametrize("source", ["my best.pt", "my best.onnx"])
def test_the_command_that_run_suggests_converts_and_costs_no_file(shared_data, tmp_path, caplog, source):
    shutil.copy(shared_data / "upstream/tiny.pt", tmp_path / "my best.pt")
    shutil.copy(shared_data / "upstream/tiny_grid.onnx", tmp_path / "my best.onnx")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="yolov7sd export") as refusal:
        load_model(tmp_path / source)
    assert yolov7sd.main(shlex.split(str(refusal.value).rpartition("yolov7sd ")[2])) == 0
    assert load_model(tmp_path / "my best.sd.onnx")[1].strides == (8, 16, 32)
    assert contents(tmp_path).items() > before.items()
    assert ("--names" in caplog.text) == source.endswith(".onnx")


def test_a_bundled_model_goes_to_the_working_folder(checkpoint, tmp_path_factory, monkeypatch):
    for module in ("weights", "destinations"):
        monkeypatch.setattr(f"export.{module}.BUNDLED_FOLDER", checkpoint.parent)
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))
    assert export("best") == 0
    assert load_model("best.onnx")[1].architecture == "yolov7-tiny"


def test_a_source_is_never_overwritten(checkpoint, caplog):
    model = checkpoint.with_suffix(".onnx")
    assert export(checkpoint) == 0
    model.with_name("link.onnx").symlink_to(model)
    model.with_name("best.sd.onnx").write_text("someone else's")
    before = contents(checkpoint.parent)
    assert export(model, "--out", model) == export(model.with_name("link.onnx"), "--out", model) == 1
    assert caplog.text.count("would overwrite the source") == 2
    assert export(model) == 1 and "best.sd.onnx is in the way" in caplog.text
    assert contents(checkpoint.parent) == before


def test_decoded_rows_are_upstreams(shared_data, tmp_path):
    out, reference = tmp_path / "decoded.onnx", np.load(shared_data / "upstream/w6.npz")
    assert export(shared_data / "upstream/w6.pt", "--decoded", "--size", "192x128", "--out", out) == 0
    session = open_session(onnx.load(out))
    assert [value.shape for value in session.get_inputs()] == [[1, 3, 128, 192]]
    (rows,) = session.run(["output"], {"images": reference["input"].astype(np.float32) / 255})
    np.testing.assert_allclose(rows[..., :4], reference["output"][..., :4], rtol=0, atol=0.1)
    np.testing.assert_allclose(rows[..., 4:], reference["output"][..., 4:], rtol=0, atol=1e-4)


def test_an_engine_is_built_beside_the_model(checkpoint, pretend_gpu):
    assert export(checkpoint, "--engine", "FP16", "--size", "96x64") == 0
    record = read_record(checkpoint.with_suffix(".engine"))
    assert (record.precision, tuple(record.network_wh)) == ("fp16", (96, 64))


def test_an_int8_engine_is_calibrated_on_the_pictures(checkpoint, tmp_path, pretend_gpu, monkeypatch):
    pretend_gpu.become("10.3")
    # A network with random weights has no accuracy to keep.
    monkeypatch.setattr(calibrate, "Settings", lambda: Settings(method="minmax", max_loss=100))
    for seed in range(12):
        write_image(tmp_path / f"pictures/{seed}.png", scene(96, 64, seed))
    options = ["--engine", "int8", "--images", tmp_path / "pictures", "--size", "96x64"]
    assert export(checkpoint, *options) == 0
    assert [is_quantized(load_model(tmp_path / name)[0]) for name in ("best.onnx", "best.int8.onnx")] == [
        False,
        True,
    ]
    assert read_record(tmp_path / "best.engine").precision == "int8"


def test_an_engine_without_a_gpu_is_refused_before_any_work(checkpoint, pretend_gpu, caplog):
    pretend_gpu.set(no_device=True)
    assert export(checkpoint, "--engine", "fp16") == 1
    assert "GPU" in caplog.text and list(contents(checkpoint.parent)) == [checkpoint.name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "model.engine"], "must name an .onnx file"),
        (["--names", "cat,dog"], "has 3 classes, but --names gives 2"),
        (["--names", "missing.yaml"], "missing.yaml"),
        (["--anchors", "yolov7"], "has its own anchors"),
        (["--size", "100x100"], "multiples of 32"),
        (["--decoded", "--engine", "fp16"], "takes no --engine"),
        (["--engine", "int8"], "add --images"),
        (["--images", "nowhere"], "nowhere"),
    ],
)
def test_mistakes_are_named_and_write_nothing(checkpoint, monkeypatch, caplog, options, message):
    monkeypatch.chdir(checkpoint.parent)
    assert export(checkpoint, *options) == 1
    assert message in caplog.text and list(contents(checkpoint.parent)) == [checkpoint.name]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", "nc: 3\nnames: ['no', traffic light,\n  07]  # as upstream's are\n"),
        ("DATA.YML", "\ufeffnames:\r\n  2: 07\r\n  0: no\r\n  1: traffic light\r\n"),
        ("classes.txt", "\ufeffno \r\ntraffic light\r\n07\r\n\r\n"),
        ("obj.names", "no\ntraffic light\n07"),
    ],
)
def test_names_from_a_file(tmp_path, file, text):
    (tmp_path / file).write_bytes(text.encode())
    assert (
        parse_names(str(tmp_path / file))
        == parse_names("no, traffic light,07,")
        == ["no", "traffic light", "07"]
    )


@pytest.mark.parametrize("text", ["", "a,,b", "a,b,a"])
def test_blank_and_repeated_names_are_refused(text):
    with pytest.raises(UserError, match="a name of its own"):
        parse_names(text)


@pytest.mark.parametrize("text", ["", "nc: 2", "names: cat", "names: [cat", "names: {1: cat}", "- cat"])
def test_yaml_without_a_list_of_names_is_refused(tmp_path, text):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(UserError, match="names: "):
        parse_names(str(tmp_path / "data.yaml"))


@pytest.mark.parametrize(
    "text", ["10,13,16.5,30", "10,13 16.5,30", "[[10, 13], [16.5, 30]]", "- [10,13]  # P3/8\n- [16.5,30]"]
)
def test_anchors_as_people_paste_them(text):
    assert parse_anchors(text).tolist() == [[10, 13], [16.5, 30]]


@pytest.mark.parametrize("text", ["", "10,13,16", "10,-13", "10,0", "10,nan", "10,inf", "yolov5"])
def test_anchors_that_are_not_pairs_of_sizes_are_refused(text):
    with pytest.raises(UserError, match="pairs of positive numbers"):
        parse_anchors(text)


@pytest.mark.parametrize(
    ("name", "file"), [("yolov7", "full"), ("yolov7-tiny", "tiny_unstripped"), ("yolov7-w6", "w6")]
)
def test_stock_anchors_are_upstreams(shared_data, name, file):
    wanted = np.load(shared_data / f"upstream/{file}.npz")["anchors"].reshape(-1, 2)
    np.testing.assert_array_equal(parse_anchors(name), wanted)
