from benchmarks.soak import leaks, soak
from tests.support.appliance import require_gstreamer
from tests.support.needs import require
from tests.support.servers import mosquitto_program, rtsp_python


def test_a_short_soak_run_leaks_nothing(tmp_path):
    require_gstreamer()
    require(rtsp_python() and mosquitto_program(), "run .ci/install-media-tools")
    report = soak(seconds=10, disconnects=40, model=None, folder=tmp_path, at_once=4)
    assert report["reconnects"] >= 40 and report["exit_status"] == 0
    assert leaks(report, slack=15) == []  # the four recordings change segments together
