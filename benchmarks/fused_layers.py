"""How many layers each architecture has left after TensorRT's fusion, by TensorRT-RTX. Needs no GPU."""

from collections import Counter

from benchmarks.timing import print_table
from export.onnx_graph import to_onnx
from networks.architectures import build_network
from tests.support.tensorrt_rtx import build_with_rtx

NETWORK_WH = (640, 384)
STREAM_EVENTS = ("signal", "wait")  # listed as layers, but they compute nothing


def main() -> None:
    rows = []
    for architecture in ("sd", "yolov7-tiny"):
        network = build_network(architecture, [str(index) for index in range(20)]).eval()
        model = to_onnx(network)
        layers = build_with_rtx(model, NETWORK_WH, "fp16")
        kinds = Counter(kind for _, kind in layers if kind not in STREAM_EVENTS)
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        gflops = 2 * network.cost(NETWORK_WH)[1] / 1e9
        rows.append(
            [f"`{architecture}`", f"{gflops:.2f}", str(len(model.graph.node)), str(kinds.total()), listed]
        )
    print_table(["FP16 at 640x384", "GFLOPs", "ONNX nodes", "Layers after fusion", "By type"], rows)


if __name__ == "__main__":
    main()
