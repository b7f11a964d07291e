"""The cache: a directory that only its owner can read, whose entries are verified before use."""

import errno
import hashlib
import logging
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock
from platformdirs import user_cache_path
from xxhash import xxh3_128

from maltu.errors import MaltuError
from maltu.files import remove_path, write_atomically, write_text

logger = logging.getLogger("maltu")

# The subdirectories of the cache.
CacheKind = Literal[
    "checksums",
    "corpora",
    "encoders",
    "features",
    "kernels",
    "taught",
    "tfidf",
    "tokens",
    "vectors",
]
# The name of an entry, its lock or its checksum contains a hash.
_ENTRY_NAME_PATTERN = re.compile("[0-9a-f]{16}")


def get_cache_directory(kind: CacheKind) -> Path:
    """Create and return the subdirectory `kind` of `$MALTU_CACHE` or of the user's cache.

    Texts can be recovered from the cache, so other users lose their access to all of it.

    Raises:
        MaltuError: The directory belongs to another user.
    """
    root = _get_cache_root()
    directory = root / kind
    try:
        directory.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        _restrict_to_owner(directory)
        if not os.access(directory, os.R_OK | os.X_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except PermissionError as error:
        raise MaltuError(
            f"cannot keep a private cache in {root} ({error.strerror}); set MALTU_CACHE to a "
            "directory that you own"
        ) from error
    with suppress(OSError):
        _restrict_cache_to_owner(root)
    return directory


def has_cache_entry(kind: CacheKind, key: str) -> bool:
    """Return whether the entry `key` of `kind` exists and is accessible, creating nothing."""
    return Path(key).name == key and os.path.exists(_get_cache_root() / kind / key)  # noqa: PTH110


def get_or_build_cached(
    kind: CacheKind,
    key: str,
    build: Callable[[Path], object],
    is_intact: Callable[[Path], bool] | None = None,
) -> Path:
    """Return the path of a cache entry, building it if it is missing or damaged.

    Args:
        kind: The subdirectory of the cache.
        key: The name of the entry.
        build: Writes a file or directory at the path that it receives. Of several concurrent
            processes, only one calls it.
        is_intact: Verifies an entry whose content is known. By default, the entry is compared with
            the checksum that was recorded when it was built, and is rebuilt if there is none.
    """
    entry_path = get_cache_directory(kind) / key
    checksum_path = get_cache_directory("checksums") / f"{kind}-{key}"

    def is_usable() -> bool:
        try:
            if is_intact:
                return is_intact(entry_path)
            return checksum_path.read_bytes() == _compute_checksum(entry_path).encode()
        except OSError:
            return False

    if is_usable():
        return entry_path
    with FileLock(f"{entry_path}.lock"):
        if is_usable():
            return entry_path
        if entry_path.exists() and (is_intact or checksum_path.exists()):
            logger.warning("The cache entry %s is damaged; rebuilding it.", entry_path)
        remove_path(entry_path)
        with write_atomically(entry_path) as temporary_path:
            build(temporary_path)
            if not is_intact:
                write_text(checksum_path, _compute_checksum(temporary_path))
    return entry_path


def _get_cache_root() -> Path:
    return Path(os.environ.get("MALTU_CACHE") or user_cache_path("maltu"))


def _compute_checksum(entry_path: Path) -> str:
    """Hash the content of a file, or the names and contents of a directory's visible files."""
    digest = xxh3_128()
    if entry_path.is_dir():
        for path in sorted(entry_path.glob("[!.]*")):
            digest.update(f"{path.name}/{_compute_checksum(path)}".encode())
    else:
        with entry_path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _restrict_cache_to_owner(root: Path) -> None:
    """Restrict every kind in `root`, and `root` itself unless it is shared or holds other files."""
    paths = list(root.iterdir())
    kind_directories = list(filter(_is_kind_directory, paths))
    for directory in kind_directories:
        _restrict_to_owner(directory)
    # `/tmp` has the sticky bit, and a group's directory has the setgid bit.
    if paths == kind_directories and not root.stat().st_mode & (stat.S_ISVTX | stat.S_ISGID):
        _restrict_to_owner(root)


def _is_kind_directory(path: Path) -> bool:
    """Return whether `path` is a subdirectory of the cache, and not a user's of the same name."""
    if path.name not in get_args(CacheKind) or not path.is_dir():
        return False
    if not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return True
    names = [entry.name for entry in path.iterdir()]
    return not names or any(map(_ENTRY_NAME_PATTERN.search, names))


def _restrict_to_owner(directory: Path) -> None:
    """Remove the group's and others' permissions on `directory`. Windows has no such bits."""
    mode = stat.S_IMODE(directory.stat().st_mode)
    shared_bits = stat.S_IRWXG | stat.S_IRWXO
    if mode & shared_bits and os.name == "posix":
        directory.chmod(mode & ~shared_bits)
