"""Files from the Hugging Face Hub, through its client and into its cache."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from chatui.errors import ChatuiError
from chatui.library.progress import Report

# Its warnings about retries and tokens would be printed over the interface.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


class Repository:
    def __init__(self, name: str) -> None:
        self.name = name

    def files(self) -> list[str]:
        """Asks the Hub."""
        with self._explained():
            info = huggingface_hub.model_info(self.name, timeout=30)
        return [file.rfilename for file in info.siblings or ()]

    def cached_files(self) -> dict[str, Path]:
        """What is on disk already, by name in the repository."""
        folder = Path(
            huggingface_hub.constants.HF_HUB_CACHE, "models--" + self.name.replace("/", "--")
        )
        snapshots = sorted(folder.glob("snapshots/*"), key=lambda path: path.stat().st_mtime)
        return {
            path.relative_to(snapshot).as_posix(): path
            for snapshot in snapshots
            for path in snapshot.rglob("*")
            if path.is_file()
        }

    def download(self, file: str, report: Report) -> Path:
        class Bar(tqdm):
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                self._done, self._size = kwargs.get("initial") or 0, kwargs.get("total") or 0
                super().__init__(*args, **{**kwargs, "disable": True})  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> None:
                self._done += int(n or 0)
                report(f"Downloading {file}", self._done, self._size)

        with self._explained():
            return Path(huggingface_hub.hf_hub_download(self.name, file, tqdm_class=Bar))

    @contextmanager
    def _explained(self) -> Iterator[None]:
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
        except errors.HfHubHTTPError as error:
            raise ChatuiError(
                f"Hugging Face refused {self.name} (HTTP {error.response.status_code}).",
                f"Check the spelling and your access at {page}, or try again later.",
            ) from None
        except (httpx2.HTTPError, OSError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EACCES, errno.EROFS):
                raise ChatuiError(
                    f"Can't store {self.name}: {error}.",
                    "Free some space, or set HF_HOME to another folder.",
                ) from None
            raise ChatuiError(
                f"Can't reach Hugging Face to fetch {self.name}: {error}",
                "Check the connection, or give the path of a local file.",
            ) from None
