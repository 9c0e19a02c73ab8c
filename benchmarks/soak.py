"""Leave the appliance running through trouble, and check that nothing creeps.

Four RTSP streams from a real server on loopback are hung up on in turn, while one viewer of the live page
never reads and another polls it. JSON Lines, a capped recording and MQTT are on. The default model is the
tests' tiny one and the streams are small, because the subject is the loop, not the network.

    python benchmarks/soak.py            # 30 minutes, 200 disconnects; needs .ci/install-media-tools
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.appliance import Appliance, http_get
from tests.support.models import write_model
from tests.support.servers import Mosquitto, RtspServer, stuck_viewer, wait_until

STREAMS = 4
WARM_UP_SHARE = 0.2
MEMORY_LIMIT = 0.05
RETURN_SECONDS = 5.0


class Sample(NamedTuple):
    megabytes: float
    threads: int
    descriptors: int


def soak(
    seconds: float, disconnects: int, model: str | None, folder: Path, at_once: int = 1
) -> dict[str, Any]:
    with ExitStack() as stack:
        server = stack.enter_context(RtspServer(fps=5, streams=STREAMS)).start((320, 240))
        broker = stack.enter_context(Mosquitto(folder)).start()
        arguments = ["--model", model or write_model(folder / "tiny.onnx"), "--heartbeat", "heartbeat"]
        arguments += ["--source", *map(server.url, range(STREAMS))]
        arguments += ["--output", "http://127.0.0.1:0", f"mqtt://127.0.0.1:{broker.port}", "a.jsonl", "a.mp4"]
        arguments += ["--segment-seconds", max(2, seconds / 30), "--max-disk", "20MB"]
        app = stack.enter_context(Appliance(*arguments, cwd=folder))
        port, process = app.port, psutil.Process(app.process.pid)

        def sources() -> list[dict[str, Any]]:
            return list(json.loads(http_get(port, "/status")[1])["sources"])

        wait_until(lambda: all(source["healthy"] for source in sources()), lambda: app.log)
        viewer = stuck_viewer(port)
        began = time.monotonic()
        samples, returns = [], []
        for count in range(0, disconnects, at_once):
            before, hung_up = [source["reconnects"] for source in sources()], time.monotonic()
            streams = [(count + offset) % STREAMS for offset in range(at_once)]
            for stream in streams:
                server.hang_up(stream)
            for stream in streams:
                wait_until(lambda s=stream, n=before: sources()[s]["reconnects"] > n[s], lambda: app.log)
            returns.append(time.monotonic() - hung_up)
            if viewer.getsockname() not in [connection.raddr for connection in process.net_connections()]:
                viewer.close()  # the server has dropped it, so it comes back
                viewer = stuck_viewer(port)
            for path in ("/metrics", "/healthz", *(f"/frame/{position}.jpg" for position in range(STREAMS))):
                http_get(port, path)
            time.sleep(max(0.0, began + seconds * (count + at_once) / disconnects - time.monotonic()))
            samples.append(Sample(process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()))
        viewer.close()
        final, lasted = sources(), time.monotonic() - began
        stopping = time.monotonic()
        status = app.stop()
        stop_seconds = time.monotonic() - stopping

    # Medians, because a sample may catch a segment or a connection in mid-change.
    steady = samples[int(WARM_UP_SHARE * len(samples)) :]
    span = max(3, len(steady) // 10)
    first, last = (
        Sample(*map(statistics.median, zip(*part, strict=True))) for part in (steady[:span], steady[-span:])
    )
    return {
        "minutes": lasted / 60,
        "frames": sum(source["frames"] for source in final),
        "disconnects": disconnects,
        "reconnects": sum(source["reconnects"] for source in final),
        "median_return_seconds": statistics.median(returns),
        "slowest_return_seconds": max(returns),
        "after_warm_up": first._asdict(),
        "at_end": last._asdict(),
        "peak_megabytes": max(sample.megabytes for sample in samples),
        "exit_status": status,
        "stop_seconds": stop_seconds,
    }


def leaks(report: dict[str, Any], slack: int = STREAMS) -> list[str]:
    first, last = report["after_warm_up"], report["at_end"]
    # Thread pools and requests in flight come and go by a few; a leak costs one or more a disconnect.
    limits = {name: first[name] + slack for name in ("threads", "descriptors")}
    limits["megabytes"] = first["megabytes"] * (1 + MEMORY_LIMIT)
    return [
        f"{name} grew from {first[name]:g} to {last[name]:g}" for name in limits if last[name] > limits[name]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--disconnects", type=int, default=200)
    parser.add_argument("--model", help="a model file or a bundled model's name")
    args = parser.parse_args()
    model = str(Path(args.model).resolve()) if args.model and Path(args.model).exists() else args.model
    with tempfile.TemporaryDirectory() as folder:
        report = soak(60 * args.minutes, args.disconnects, model, Path(folder))
    faults = leaks(report)
    if report["slowest_return_seconds"] > RETURN_SECONDS:
        faults.append(f"a stream took over {RETURN_SECONDS:g} s to return")
    if report["exit_status"]:
        faults.append("the appliance did not stop cleanly")
    print(json.dumps(dict(report, faults=faults), indent=2))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
