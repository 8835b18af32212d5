"""The stored test cards give the answers in expected.json."""

import numpy as np
import pytest

from tests.media import cards
from vidjax.data.media import Video, read_audio, read_video
from vidjax.errors import MediaError

PLAYABLE = [name for name, facts in cards.EXPECTED.items() if not facts["broken"]]
BROKEN = [name for name, facts in cards.EXPECTED.items() if facts["broken"]]


def test_every_file_is_present():
    assert (len(PLAYABLE), len(BROKEN)) == (36, 6)
    assert all((cards.FOLDER / name).is_file() for name in cards.EXPECTED)


@pytest.mark.parametrize("name", PLAYABLE)
def test_shows_what_a_player_shows(name):
    facts, path = cards.EXPECTED[name], cards.FOLDER / name
    with Video(path) as video:
        assert video.size == tuple(facts["display_size"][::-1])
        assert video.rotation == facts["rotate_clockwise"]
        assert video.timestamps.dtype == np.float64
        np.testing.assert_allclose(video.timestamps, facts["timestamps"], rtol=0, atol=0.002)
        assert 0.01 < video.duration - video.timestamps[-1] < 0.11
        resized = video.read(size=(60, 144))
    frames = read_video(path)
    assert frames.dtype == np.uint8 and frames.shape == (facts["frame_count"], *video.size, 3)
    assert cards.read_cards(frames, facts["patches"]) == facts["indices"]
    assert cards.read_cards(resized, facts["patches"]) == facts["indices"]
    assert np.array_equal(read_video(path.read_bytes()), frames)


@pytest.mark.parametrize("name", PLAYABLE)
def test_seeking_equals_reading_in_sequence(name):
    cards.assert_seeking_is_exact(cards.FOLDER / name)


@pytest.mark.parametrize("name", PLAYABLE)
def test_audio_is_read_or_reported_absent(name):
    if cards.EXPECTED[name]["has_audio"]:
        assert read_audio(cards.FOLDER / name, sample_rate=8000, duration=1).std() > 0.01
    else:
        with pytest.raises(MediaError, match="no audio track"):
            read_audio(cards.FOLDER / name, sample_rate=8000)


@pytest.mark.parametrize("name", BROKEN)
def test_broken_file_is_named_quietly(name, capfd):
    path = cards.FOLDER / name
    with pytest.raises(MediaError) as error:
        Video(path)
    assert str(error.value).startswith(f"{path}: ")
    with pytest.raises(MediaError, match=r"^upload: "):
        Video(path.read_bytes(), name="upload")
    assert capfd.readouterr() == ("", "")
