import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidjax.data import Example, VideoClips, sampling
from vidjax.data.synthetic import write_video

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
sizes = st.tuples(st.integers(1, 3000), st.integers(1, 3000))
crops = st.tuples(st.integers(1, 400), st.integers(1, 400))


def brightening(path, num_frames, fps):
    """A video whose grey level is 50 for each second played."""
    levels = np.round(np.arange(num_frames) / fps * 50).astype(np.uint8)
    write_video(path, np.broadcast_to(levels[:, None, None, None], (num_frames, 32, 48, 3)).copy(), fps)
    return Example(str(path))


def seconds(clips):
    return clips.mean(axis=(-1, -2, -3)) / 50


@quick
@given(st.integers(1, 500), st.integers(1, 40), st.integers(1, 8), st.integers(1, 10), st.integers(0, 99))
def test_clips_stay_inside_and_loop_only_when_they_must(length, num_frames, stride, num_clips, seed):
    starts = sampling.spread_starts(length, num_frames, stride, num_clips)
    starts = np.append(starts, sampling.random_start(length, num_frames, stride, np.random.default_rng(seed)))
    ticks = sampling.clip_ticks(starts, length, num_frames, stride)
    assert ticks.shape == (num_clips + 1, num_frames)
    assert 0 <= ticks.min() <= ticks.max() < length
    assert np.all(np.diff(ticks) == stride) == (length > (num_frames - 1) * stride)


@quick
@given(sizes, crops, st.floats(1, 1.5), st.integers(1, 5), st.integers(0, 99))
def test_boxes_and_crops_stay_inside(frame, crop, ratio, num_crops, seed):
    resized = sampling.covering_size(frame, crop, ratio)
    for top, left in sampling.spread_corners(resized, crop, num_crops):
        assert 0 <= top <= resized[0] - crop[0]
        assert 0 <= left <= resized[1] - crop[1]
    top, left, height, width = sampling.random_box(
        frame, resized, crop, (0.9, 1.33), np.random.default_rng(seed)
    )
    assert 0 <= top < top + height <= frame[0]
    assert 0 <= left < left + width <= frame[1]


@quick
@given(st.sampled_from([10, 24, 25, 30000 / 1001, 60]), st.integers(1, 2000))
def test_at_its_own_rate_a_video_gives_its_own_frames(fps, count):
    timestamps = np.round(np.arange(count) / fps, 3)
    assert sampling.num_ticks(count / fps, fps) == count
    assert np.array_equal(sampling.frames_at(timestamps, np.arange(count) / fps), np.arange(count))


def test_the_official_views():
    assert sampling.spread_starts(250, 32, 2, 4).tolist() == [0, 62, 124, 186]
    assert sampling.spread_starts(250, 32, 2, 1).tolist() == [93]
    assert sampling.covering_size((720, 1280), (224, 224), 256 / 224) == (256, 455)
    assert sampling.spread_corners((256, 455), (224, 224), 3) == [(16, 0), (16, 116), (16, 231)]
    assert sampling.spread_corners((455, 256), (224, 224), 3) == [(0, 16), (116, 16), (231, 16)]


@pytest.mark.parametrize("fps", [25, 60])
def test_a_clip_spans_the_same_seconds_at_any_frame_rate(tmp_path, fps):
    example = brightening(tmp_path / "video.mp4", 4 * fps, fps)
    clips = VideoClips(num_frames=5, stride=10, crop_size=(16, 24), num_clips=2, num_crops=1)
    assert clips.views(example).shape == (2, 5, 16, 24, 3)
    np.testing.assert_allclose(seconds(clips.views(example)), np.arange(10).reshape(2, 5) * 0.4, atol=0.06)
    np.testing.assert_allclose(
        np.diff(seconds(clips.sample(example, np.random.default_rng(0)))), 0.4, atol=0.08
    )


def test_a_short_video_loops(tmp_path):
    views = VideoClips(num_frames=5, stride=10, crop_size=16, num_clips=1, num_crops=1).views(
        brightening(tmp_path / "short.mp4", 25, 25)
    )
    np.testing.assert_allclose(seconds(views[0]), [0, 0.4, 0.8, 0.2, 0.6], atol=0.06)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(1, 32), st.integers(1, 4), st.integers(0, 99))
def test_each_frame_comes_from_its_own_segment(count, num_frames, num_clips, seed):
    drawn = sampling.random_in_segments(count, num_frames, np.random.default_rng(seed))
    segment = (count - 1) / num_frames
    for frames in (drawn, *sampling.spread_in_segments(count, num_frames, num_clips)):
        assert 0 <= frames.min() <= frames.max() < count
        assert np.all(np.diff(frames) >= 0)
        assert np.all(np.abs(frames - segment * (np.arange(num_frames) + 0.5)) <= segment / 2 + 0.5 + 1e-9)


def test_the_official_morphmlp_frames():
    assert sampling.spread_in_segments(41, 4, 1).tolist() == [[5, 15, 25, 35]]
    assert sampling.span_ticks(10, 100, 4, 4).tolist() == [10, 15, 20, 25]
    assert sampling.span_ticks(0, 8, 4, 4).tolist() == [0, 5, 7, 7]
