import os
import subprocess
import sys
import warnings

import jax
import platformdirs
import pytest

from jaxrc.cli import cache


@pytest.fixture
def home(folder, monkeypatch):
    """The cache's folder, which does not exist yet."""
    monkeypatch.delenv("JAXRC_NO_CACHE")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "caches"))
    return platformdirs.user_cache_path("jaxrc")


def test_a_command_leaves_its_programs_for_the_next(home):
    command = [sys.executable, "-m", "jaxrc", "estimate", "x.npy", "--no-bounds"]
    assert not subprocess.run(command, capture_output=True, check=True).stderr
    assert home.stat().st_mode & 0o777 == 0o700
    assert cache.private_folder() == home
    assert list(home.glob("*_means*-cache"))


def test_a_failed_write_is_silent_and_its_entry_is_dropped(home, monkeypatch):
    monkeypatch.setattr(type(jax.config), "update", lambda *_: None)
    with pytest.warns(UserWarning, match="something else") as shown, cache.cached():  # noqa: PT031
        (home / "half-cache").write_bytes(b"\0")
        for words in ("Error writing persistent compilation cache entry", "something else"):
            warnings.warn(words, stacklevel=1)
    assert len(shown) == 1
    assert not list(cache.private_folder().iterdir())


def test_only_the_newest_sound_entries_stay(home, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 350_000)
    assert cache.private_folder() == home
    for age in range(6):
        (entry := home / f"{age}-cache").write_bytes(bytes(100_000))
        os.utime(entry, (0, 1000 - age))
    cache.seal(home)
    (home / "1-cache").write_bytes(bytes(99_999) + b"\1")
    (home / "unfinished-cache").write_bytes(b"\0")
    (home / "notes.txt").touch()
    cache.private_folder()
    assert sorted(path.stem for path in home.iterdir()) == [
        *["0-cache"] * 2,
        *["2-cache"] * 2,
        "notes",
    ]


@pytest.mark.parametrize("fault", [0o770, 0o702, 0o755, "owner", "a file", "switched off"])
def test_a_folder_that_will_not_do_is_not_used(home, monkeypatch, fault):
    home.mkdir(0o700, parents=True)
    if fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    elif fault == "a file":
        home.rmdir()
        home.touch()
    elif fault == "switched off":
        monkeypatch.setenv("JAXRC_NO_CACHE", "1")
    else:
        home.chmod(fault)
    with cache.cached():
        assert jax.config.jax_compilation_cache_dir is None


def test_a_call_from_python_changes_no_setting(home, cli):
    cli("estimate x.npy --no-bounds")
    assert jax.config.jax_compilation_cache_dir is None
    assert not home.exists()
