"""Files from the Hugging Face Hub, through its client and into its cache."""

import errno
import logging
import re
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.file_download import are_symlinks_supported

from chatui.errors import ChatuiError
from chatui.hardware.footprint import gigabytes
from chatui.library.hub.cache import repository_folder
from chatui.library.hub.download import fetch_blob, fetched_bytes
from chatui.library.progress import Report

# Its warnings about retries and tokens would be printed over the interface.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "`huggingface_hub` cache-system uses symlinks")


class _Blob(NamedTuple):
    url: str
    path: Path
    size: int
    link: Path


class Unreachable(ChatuiError):
    pass


class Repository:
    def __init__(self, name: str, revision: str = "main") -> None:
        self.name = name
        self._revision = revision
        self._folder = repository_folder(name)

    def files(self) -> list[str]:
        """Asks the Hub."""
        revision = None if self._revision == "main" else self._revision
        with self.explained():
            info = huggingface_hub.model_info(self.name, revision=revision, timeout=30)
        return [file.rfilename for file in info.siblings or ()]

    def download(self, files: Sequence[str], report: Report) -> list[Path]:
        """What is there already, whole or in part, isn't fetched again."""
        with self.explained():
            wanted = [blob for file in files if (blob := self._missing(file))]
            total = sum(blob.size for blob in wanted)
            done = 0
            self._require_space(total - sum(fetched_bytes(blob.path) for blob in wanted))
            task = f"Downloading {Path(files[0]).name if len(files) == 1 else self.name}"
            for url, path, size, _ in wanted:
                fetch_blob(url, path, size, lambda have: report(task, done + have, total))  # noqa: B023
                done += size
            if wanted and not are_symlinks_supported(self._folder):
                for blob in wanted:  # The client would copy them, and need twice the space.
                    blob.link.parent.mkdir(parents=True, exist_ok=True)
                    blob.path.replace(blob.link)
            return [self._link(file) for file in files]

    def _missing(self, file: str) -> _Blob | None:
        url = huggingface_hub.hf_hub_url(self.name, file, revision=self._revision)
        about = huggingface_hub.get_hf_file_metadata(url, timeout=30)
        link = self._folder / "snapshots" / str(about.commit_hash) / file
        if ".." in link.relative_to(self._folder).parts:
            raise ChatuiError(f"{self.name} names a file outside its own folder: {file}")
        if link.exists() or not (about.size and re.fullmatch(r"[\w-]+", about.etag or "")):
            return None
        return _Blob(url, self._folder / "blobs" / str(about.etag), about.size, link)

    def _link(self, file: str) -> Path:
        huggingface_hub.utils.disable_progress_bars()  # type: ignore[attr-defined]
        return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self._revision))

    def _require_space(self, size: int) -> None:
        folder = next(path for path in (self._folder, *self._folder.parents) if path.exists())
        if size > (free := shutil.disk_usage(folder).free):
            raise ChatuiError(
                f"{self.name} needs {gigabytes(size)} more, "
                f"and {folder} has {gigabytes(free)} free.",
                "Free some space, or set HF_HOME to a folder on another disk.",
            )

    @contextmanager
    def explained(self) -> Iterator[None]:
        page = f"huggingface.co/{self.name}"
        try:
            yield
        except errors.GatedRepoError:
            raise ChatuiError(
                f"{self.name} is gated.", f"Accept its terms at {page}, then run `hf auth login`."
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise ChatuiError(
                f"{self.name} is neither a file here nor a repository on Hugging Face.",
                "Check the spelling. For a private repository, run `hf auth login` first.",
            ) from None
        except errors.RevisionNotFoundError:
            raise ChatuiError(f"{self.name} has no branch or commit {self._revision}.") from None
        except errors.HfHubHTTPError as error:
            if (code := error.response.status_code) >= 500 or code == 429:
                cause = f"Hugging Face can't serve {self.name} just now (HTTP {code})."
                raise Unreachable(cause, "Try again later.") from None
            raise ChatuiError(
                f"Hugging Face refused {self.name} (HTTP {code}).",
                f"Check the spelling and your access at {page}.",
            ) from None
        except (httpx2.HTTPError, OSError, ImportError) as error:  # The last: a SOCKS proxy.
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EACCES, errno.EROFS):
                raise ChatuiError(
                    f"Can't store {self.name}: {error}.",
                    "Free some space, or set HF_HOME to another folder.",
                ) from None
            raise Unreachable(
                f"Can't reach Hugging Face to fetch {self.name}: {error}",
                "Check the connection. `chatui models` lists what can be used without one.",
            ) from None
