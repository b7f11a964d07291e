"""Files pinned to a git commit, which are downloaded once, verified by their hash and cached."""

import hashlib
import logging
import os
import shutil
import sys
from dataclasses import dataclass
from http.client import IncompleteRead
from pathlib import Path, PurePosixPath

from maltu.cache import get_cache_directory, get_or_build_cached
from maltu.errors import MaltuError, Translatable, require

ORIGIN_URL = "https://raw.githubusercontent.com"

logger = logging.getLogger("maltu")


@dataclass(frozen=True)
class PinnedFile:
    """A file at a fixed commit of a GitHub repository.

    Attributes:
        address: `owner/repository/commit/path`, relative to `ORIGIN_URL` or to a mirror.
        blob_id: The git blob hash of the file's content.
    """

    address: str
    blob_id: str

    @property
    def _cache_key(self) -> str:
        return f"{self.blob_id}-{PurePosixPath(self.address).name}"

    def is_cached(self) -> bool:
        """Return whether `fetch` can return without a download."""
        path = get_cache_directory("corpora") / self._cache_key
        return path.is_file() and self._has_expected_hash(path)

    def fetch(self) -> Path:
        """Return the cached file, downloading it first from `MALTU_MIRROR` or else the origin."""
        return get_or_build_cached(
            "corpora", self._cache_key, self._download_and_verify, self._has_expected_hash
        )

    def _has_expected_hash(self, path: Path) -> bool:
        # pooch verifies only plain content hashes, and a git blob hash includes a header.
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == self.blob_id

    def _download_and_verify(self, output_path: Path) -> None:
        mirror = os.environ.get("MALTU_MIRROR")
        url = f"{(mirror or ORIGIN_URL).rstrip('/')}/{self.address}"
        logger.info("Fetching %s", url)
        try:
            _download_or_copy(url.removeprefix("file://"), output_path)
        except (OSError, ValueError) as error:
            remedy = (
                "check MALTU_MIRROR, and fill it with `maltu corpus fetch --output_dir`"
                if mirror
                else "check the connection, or set MALTU_MIRROR to a mirror's URL or directory"
            )
            cause = _describe_root_cause(error)
            message = Translatable(
                "cannot fetch {url} ({cause}); {remedy}",
                url=url,
                cause=cause,
                remedy=Translatable(remedy),
            )
            raise MaltuError(message) from error
        require(
            self._has_expected_hash(output_path),
            f"{url} is truncated or modified (its git hash is not {self.blob_id});"
            f" nothing was cached, so try again{' or refill the mirror' if mirror else ''}",
        )


def _download_or_copy(url_or_path: str, output_path: Path) -> None:
    if "://" in url_or_path:
        from pooch import HTTPDownloader

        downloader = HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16)
        downloader(url_or_path, output_path, None)
    else:
        shutil.copyfile(Path(url_or_path).expanduser(), output_path)


def _describe_root_cause(error: BaseException) -> str:
    """Describe the innermost cause of `error`; requests wraps a connection error in three more."""
    if isinstance(error, IncompleteRead):
        return "the response was truncated"
    inner_error = error.__cause__ or error.__context__
    if inner_error:
        return _describe_root_cause(inner_error)
    return getattr(error, "strerror", None) or str(error).partition(" for url")[0]
