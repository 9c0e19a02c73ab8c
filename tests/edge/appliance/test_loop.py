"""The loop's promises, with stand-ins for the camera and the detector."""

import itertools
import threading
import time
from collections import Counter

import pytest

from edge import loop
from edge.errors import UserError
from edge.loop import run_loop
from edge.outputs.output import Output
from edge.outputs.status import Heartbeat, status_text
from edge.sources import file_feed, inbox, live_feed
from edge.sources.intake import Intake, picture_size
from edge.sources.source import Request, Settings, parse_sources
from tests.support.appliance import FakeDetector, running, write_clip
from tests.support.servers import wait_until

ONE, TWO, THREE = "rtsp://one", "rtsp://two", "rtsp://three"
IMPATIENT = Settings(timeout=0.2)


class Collector(Output):
    backlog = 8

    def __init__(self, before_write=lambda: None):
        self.frames = []
        self._before_write = before_write

    def write(self, result):
        self._before_write()
        self.frames.append(result.frame)


def run(requests, detector=None, outputs=(), **options):
    results = []
    with Intake(parse_sources(requests)) as intake:
        stats = run_loop(detector or FakeDetector(), intake, outputs, on_result=results.append, **options)
    assert not intake.stop.running_threads
    return results, stats


def test_files_keep_every_frame_in_order_through_uneven_workers_and_a_slow_output(tmp_path):
    clips = [str(write_clip(tmp_path / name, frames=30)) for name in ("a.avi", "b.avi")]
    delays = itertools.cycle([0.01, 0, 0, 0.003])
    slow = Collector(lambda: time.sleep(0.003))
    _, stats = run(clips, FakeDetector(lambda _: time.sleep(next(delays)), concurrency=3), [slow])
    for clip in clips:
        frames = [frame for frame in slow.frames if frame.name == clip]
        assert [frame.number for frame in frames] == list(range(30))
        assert [frame.time for frame in frames] == pytest.approx([number / 10 for number in range(30)])
    assert (stats.dropped, stats.output_drops) == (0, {"output": 0})


def test_frames_of_a_file_are_detected_side_by_side(clip):
    both_inside, calls = threading.Barrier(2, timeout=30), itertools.count()
    detector = FakeDetector(lambda _: next(calls) < 2 and both_inside.wait(), concurrency=2)
    results, _ = run([str(clip)], detector, max_frames=4)
    assert [result.frame.number for result in results] == [0, 1, 2, 3]


class BurstCounter(FakeDetector):
    """Starts each burst only when the source has had time to get well ahead."""

    def __init__(self, is_ahead, work=None):
        super().__init__(work)
        self.bursts, self._is_ahead = [], is_ahead

    def detect_burst(self, pictures):
        self.bursts.append(len(pictures))
        wait_until(self._is_ahead, "the source to get ahead")
        return super().detect_burst(pictures)


@pytest.mark.parametrize("seconds, pixels, largest", [(60, 10**9, 8), (0, 10**9, 1), (60, 1, 1)])
def test_bursts_are_bounded_by_time_and_by_pixels(tmp_path, monkeypatch, seconds, pixels, largest):
    monkeypatch.setattr(loop, "BURST_SECONDS", seconds)
    monkeypatch.setattr(inbox, "READ_AHEAD_PIXELS", pixels)
    with Intake(parse_sources([str(write_clip(tmp_path / "clip.avi", frames=12))])) as intake:
        detector = BurstCounter(lambda: pixels == 1 or intake.stats.sources[0].finished)
        assert run_loop(detector, intake, max_frames=11).processed == 11
    assert max(detector.bursts) == largest and sum(detector.bursts) == 11


def test_the_frames_before_a_fault_in_a_burst_keep_their_results(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "BURST_SECONDS", 60)
    countdown, output = itertools.count(4, -1), Collector()
    with Intake(parse_sources([str(write_clip(tmp_path / "clip.avi", frames=12))])) as intake:
        detector = BurstCounter(lambda: intake.stats.sources[0].finished, lambda _: 1 / next(countdown))
        with pytest.raises(ZeroDivisionError):
            run_loop(detector, intake, [output])
    assert detector.bursts == [1, 8]
    assert [frame.number for frame in output.frames] == [0, 1, 2, 3]


def test_a_slow_detector_always_gets_the_newest_frame_and_the_rest_are_counted(camera):
    fake = camera(ONE, fps=100)
    made_by_then = []

    def five_frames_long(_):
        began = fake.frames
        wait_until(lambda: fake.frames >= began + 5 or not fake.open_now, "five more frames")
        made_by_then.append(fake.frames)

    results, stats = run([ONE], FakeDetector(five_frames_long), max_frames=6)
    numbers = [result.frame.number for result in results]
    # Frame N is the camera's N + 1st, and one more may have been on its way.
    assert all(number + 2 >= made for number, made in zip(numbers[1:], made_by_then))
    assert stats.dropped == numbers[-1] - numbers[0] - 5


def test_sources_share_the_detector_fairly_beside_a_dead_one(camera, tmp_path):
    fakes = [camera(ONE, fps=500), camera(TWO, fps=100)]
    camera(THREE, "refuse", *["block open"] * 9)
    clip = str(write_clip(tmp_path / "long.avi", frames=60))

    def until_all_have_news(_):
        began = [fake.frames for fake in fakes]
        wait_until(lambda: all(fake.frames > before + 1 for fake, before in zip(fakes, began)), "frames")

    with running(parse_sources([THREE, ONE, TWO, clip]), [], FakeDetector(until_all_have_news)) as stats:
        wait_until(lambda: stats.processed >= 15, "results")
        counts = [source.processed for source in stats.sources]
        assert "1 offline" in status_text(stats)
    assert counts[0] == 0 and max(counts[1:]) - min(counts[1:]) <= 2


def test_a_camera_comes_back_although_open_read_and_close_block_for_ever(camera, monkeypatch):
    monkeypatch.setattr(live_feed, "RELEASE_SECONDS", 0.1)
    monkeypatch.setattr(live_feed, "BACK_OFF_SECONDS", (0.0,))
    fake = camera(ONE, "block open", "refuse", "block read", "block close", "end")
    with running(parse_sources([Request(ONE, IMPATIENT)]), []) as stats:
        wait_until(
            lambda: stats.sources[0].reconnects >= 3 and stats.sources[0].online, "the last connection"
        )
        assert fake.connections >= 6
        fake.unblock.set()
    assert fake.open_now == 0


def test_retries_back_off_to_a_pause_that_still_picks_a_stream_up_within_five_seconds(camera):
    fake = camera(ONE, *["refuse"] * 50)
    began = time.monotonic()
    with running(parse_sources([ONE]), []):
        wait_until(lambda: fake.connections >= 4, "retries")
    assert time.monotonic() - began >= sum(live_feed.BACK_OFF_SECONDS[:3]) > 0.5
    assert max(live_feed.BACK_OFF_SECONDS) <= 2


def test_a_file_that_blocks_ends_the_run(camera, clip, monkeypatch):
    monkeypatch.setattr(file_feed, "READ_SECONDS", 0.2)
    fake = camera(str(clip), "block read")
    with Intake(parse_sources([str(clip)])) as intake:
        with pytest.raises(UserError, match="has given nothing for"):
            run_loop(FakeDetector(), intake)
        fake.unblock.set()


def test_a_stuck_output_stalls_no_camera_and_holds_a_bounded_queue(camera, tmp_path):
    clip = write_clip(tmp_path / "clip.avi", frames=40)
    camera(ONE, fps=200)
    release = threading.Event()
    stuck = Collector(release.wait)
    with running(parse_sources([ONE, str(clip)]), [stuck]) as stats:
        wait_until(lambda: stats.sources[0].processed > 50, "frames past the stuck output")
        assert stats.output_drops["output"] >= 50 - stuck.backlog - 1
        assert stats.sources[1].processed < 30  # the file waits instead
        release.set()
        wait_until(lambda: Counter(frame.name for frame in stuck.frames)[str(clip)] == 40, "the whole file")


@pytest.mark.parametrize("place", ["detector", "output", "source"])
def test_a_failure_in_any_thread_is_raised_and_releases_the_camera(camera, monkeypatch, place):
    def fail(*_):
        raise ZeroDivisionError(place)

    fake = camera(ONE)
    if place == "source":
        monkeypatch.setattr(live_feed, "adjusted", fail)
    with pytest.raises(ZeroDivisionError, match=place):
        run([ONE], FakeDetector(fail if place == "detector" else None), [Collector(fail)])
    assert fake.open_now == 0


def test_a_camera_is_not_held_after_its_size_is_read_or_during_a_build(camera):
    fake = camera(ONE, size_wh=(80, 48))
    assert picture_size(Request(ONE, Settings(flip="clockwise"))) == (48, 80)
    assert fake.open_now == 0
    with Intake(parse_sources([ONE])) as intake:
        assert intake.picture_size() == (80, 48)
        intake.release_cameras()
        assert fake.open_now == 0
        assert run_loop(FakeDetector(), intake, max_frames=2).processed == 2
    camera(TWO, *["refuse"] * 9)
    with pytest.raises(UserError, match="cannot open rtsp://two: tried a stand-in: refused"):
        picture_size(TWO)


def test_the_heartbeat_beats_only_while_frames_flow(camera, tmp_path):
    fake = camera(ONE, "block open", "block read", *["block open"] * 9)
    path = tmp_path / "run" / "beat"
    heartbeat = Heartbeat(path)
    heartbeat.tick_seconds = 0.01
    with running(parse_sources([Request(ONE, Settings(timeout=1))]), [heartbeat]):
        wait_until(path.parent.exists, "the output to open")
        time.sleep(0.05)
        assert not path.exists() or fake.frames
        wait_until(lambda: fake.connections == 3 and path.exists(), "frames to come and stop")
        last_beat = path.stat().st_mtime_ns
        time.sleep(0.1)
        assert path.stat().st_mtime_ns == last_beat
        fake.unblock.set()
        wait_until(lambda: path.stat().st_mtime_ns > last_beat, "a new beat")
