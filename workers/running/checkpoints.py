"""Mirrors a running job's checkpoint to storage, so that any worker can resume the job.

A checkpoint is a directory of immutable files, each created atomically by renaming a ".part" file. Each upload
therefore contains only the new files.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from workers.service_context import ServiceContext
from workers.store import job_queue, pending_deletions
from workers.store.jobs import get_checkpoint_prefix
from workers.store.leases import Lease


def download_checkpoint_files(context: ServiceContext, prefix: str, target_directory: Path) -> None:
    """Copy the files under `prefix`, at any depth, into `target_directory`.

    Missing files, as after a restore from a backup, are not an error: they are recomputed with the same result.
    """
    with context.scratch.create_directory() as download_root:
        with suppress(FileNotFoundError, shutil.Error):
            context.storage.download_directory(prefix, download_root / "files")
        for path in list(filter(Path.is_file, download_root.rglob("*"))):
            path.replace(target_directory / path.name)


class CheckpointMirror:
    def __init__(self, lease: Lease, directory: Path) -> None:
        """Create `directory`, and download into it the files that earlier attempts uploaded."""
        self._lease = lease
        self._directory = directory
        self._upload_count = 0
        directory.mkdir()
        if prefix := lease.row["checkpoint"]:
            download_checkpoint_files(lease.context, prefix, directory)
        self._uploaded_files = self._list_complete_files()

    def upload_new_files(self) -> None:
        context, job = self._lease.context, self._lease.row
        if not (new_files := self._list_complete_files() - self._uploaded_files):
            return
        self._upload_count += 1
        prefix = f"{get_checkpoint_prefix(job['id'])}/{job['attempt']}-{self._upload_count}"
        with context.scratch.create_directory() as staging_directory:
            for path in new_files:
                shutil.copy(path, staging_directory)
            with pending_deletions.stage_directory(context, staging_directory, prefix):
                job_queue.commit_checkpoint(self._lease, prefix)
        self._uploaded_files |= new_files

    def _list_complete_files(self) -> set[Path]:
        return {path for path in self._directory.iterdir() if ".part" not in path.suffixes}
