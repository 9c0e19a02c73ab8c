"""The real kernel source against the numpy reference, bit for bit."""

import platform
from contextlib import closing

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge.cuda.graph import CudaGraph
from edge.cuda.standalone import open_kernels
from edge.decode import TOP_K, Decoder
from edge.errors import InferenceError
from edge.letterbox import fit, letterbox
from edge.picture import BGR
from edge.self_test import self_test
from tests.edge.detector import samples
from tests.edge.detector.samples import FORMATS, by_field, class_names, noise_picture, quiet_maps, random_maps
from tests.support.models import model_info

pytestmark = pytest.mark.usefixtures("cuda")

# OpenCV's ARM builds may take hand-written resize code that rounds differently.
LEVELS = 0 if platform.machine() == "x86_64" else 2.01
few_examples = settings(max_examples=25, suppress_health_check=list(HealthCheck))


def check_letterbox(kernels, picture, network_wh, dtype=np.float32):
    expected = letterbox(picture.to_bgr(), network_wh)[0].astype(dtype)
    np.testing.assert_allclose(kernels.letterbox(picture), expected, rtol=0, atol=LEVELS / 255)


def check_decode(decoder, maps, source_wh=(301, 177), dtype=np.float32):
    maps = [logits.astype(dtype) for logits in maps]
    with open_kernels(decoder, dtype) as kernels:
        kernels.letterbox(noise_picture(BGR, *source_wh))
        found = kernels.decode(maps)
    samples.assert_identical(found, decoder(maps, fit(source_wh, decoder.network_wh)))
    return found


@pytest.mark.parametrize("pixel_format", FORMATS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_letterbox_as_frames_grow_and_shrink(pixel_format, dtype):
    sizes = [
        (1, 1),
        (160, 96),
        (320, 192),
        (1920, 1080),
        (333, 777),
        (37, 21),
        (70000, 2),
        (2, 999),
        (480, 288),
    ]
    with open_kernels(Decoder(model_info(), (160, 96)), dtype) as kernels:
        for width, height in sizes:
            check_letterbox(kernels, noise_picture(pixel_format, width, height, 14), (160, 96), dtype)


@few_examples
@given(
    st.sampled_from(FORMATS), st.integers(1, 400), st.integers(1, 400), st.integers(1, 12), st.integers(1, 12)
)
def test_letterbox_at_any_size(pixel_format, width, height, columns, rows):
    network_wh = (columns * 4, rows * 4)  # not whole blocks of threads
    with open_kernels(Decoder(model_info(strides=(4,)), network_wh)) as kernels:
        check_letterbox(kernels, noise_picture(pixel_format, width, height), network_wh)


@pytest.mark.parametrize("classes", [1, 80])
@pytest.mark.parametrize("network_wh, source_wh", [((320, 64), (1001, 77)), ((96, 224), (33, 501))])
def test_an_ordinary_scene(classes, network_wh, source_wh):
    decoder = Decoder(model_info(class_names(classes)), network_wh)
    assert 20 < len(check_decode(decoder, random_maps(decoder, objectness=-2.5), source_wh).scores) < 300


def test_no_boxes():
    decoder = Decoder(model_info(), (64, 64))
    assert len(check_decode(decoder, quiet_maps(decoder)).scores) == 0


@pytest.mark.parametrize("step", [None, 0.5, 100], ids=["distinct", "many ties", "all equal"])
def test_every_cell_a_box_overflows_top_k(step):
    decoder = Decoder(model_info(), (320, 256), conf=0, iou=1, max_det=TOP_K)
    assert len(check_decode(decoder, random_maps(decoder, step=step)).scores) == TOP_K


def test_a_crowd_is_suppressed_across_many_tiles():
    decoder = Decoder(model_info(class_names(2)), (320, 256), conf=0.001, iou=0.1, max_det=2000)
    assert 128 < len(check_decode(decoder, random_maps(decoder, step=0.25)).scores) < 2000


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 513, TOP_K, TOP_K + 1])
def test_candidate_counts_at_the_kernels_boundaries(count):
    decoder = Decoder(model_info(["one"], strides=(4,), anchors=1), (288, 256), iou=1, max_det=600)
    (logits,) = random_maps(decoder, objectness=6)
    logits[0, 4].flat[np.random.RandomState(0).permutation(72 * 64)[count:]] = -20
    assert len(check_decode(decoder, [logits]).scores) == min(count, 600)


@few_examples
@given(st.data())
def test_any_layout_and_thresholds(data):
    classes = data.draw(st.integers(1, 7))
    info = model_info(
        class_names(classes),
        (8, 16, 32, 64, 128)[: data.draw(st.integers(1, 5))],
        data.draw(st.integers(1, 4)),
    )
    fractions = st.sampled_from([0.25, 0.5, 0, 0.1, 1])  # logits of 0 give scores of exactly 0.25 and 0.5
    conf = data.draw(st.lists(fractions, min_size=classes, max_size=classes))
    decoder = Decoder(info, (128, 128), conf, data.draw(fractions), data.draw(st.integers(1, 200)))
    maps = random_maps(decoder, data.draw(st.integers(0, 99)), -1, data.draw(st.sampled_from([None, 1])))
    check_decode(decoder, maps, dtype=data.draw(st.sampled_from([np.float32, np.float16])))


def test_extreme_finite_logits():
    decoder = Decoder(model_info(), (64, 64), conf=0)
    for dtype, scales in ((np.float32, (1e30, 60)), (np.float16, (1e4, 1e-5))):
        for scale in scales:
            assert len(check_decode(decoder, [m * scale for m in random_maps(decoder)], dtype=dtype).scores)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_non_finite_output_is_a_fault_and_the_next_frame_is_sound(dtype):
    decoder = Decoder(model_info(), (64, 64))
    with open_kernels(decoder, dtype) as kernels:
        kernels.letterbox(noise_picture(BGR, 64, 64))
        for field, value in zip(range(8), [np.nan, np.inf, -np.inf] * 3):
            maps = quiet_maps(decoder)
            by_field(decoder, maps[-1])[-1, field, -1, -1] = value
            with pytest.raises(InferenceError, match="NaN or infinity"):
                kernels.decode(maps)
        assert len(kernels.decode(quiet_maps(decoder)).scores) == 0


def test_one_cuda_graph_serves_frames_of_every_size_and_format():
    decoder = Decoder(model_info(), (96, 64))
    maps = random_maps(decoder)
    with open_kernels(decoder) as kernels:
        stages = kernels.stages
        kernels.letterbox(noise_picture(BGR, 2, 2))
        kernels.decode(maps)
        steps = {name: getattr(stages, name) for name in ("letterbox", "decode", "nms", "download")}
        assert min(kernels.workspace.time(steps).values()) >= 0
        with closing(
            CudaGraph(kernels.workspace.stream, lambda: [step() for step in steps.values()])
        ) as graph:
            for pixel_format, source_wh in zip(FORMATS, [(100, 300), (1280, 720), (64, 48)]):
                stages.frame.stage(noise_picture(pixel_format, *source_wh))
                stages.frame.upload()
                graph.launch()
                samples.assert_identical(stages.wait(), decoder(maps, fit(source_wh, (96, 64))))


def test_the_self_test_passes_without_tensorrt():
    checks = self_test(with_engine=False)
    assert len(checks) == 2 and all(check.passed for check in checks), checks
