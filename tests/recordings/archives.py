"""What the scripts that record Keras share."""

import zipfile
from pathlib import Path


def renew(archive_name, version, folder):
    """Replaces the files of one version in an archive with those of `folder`."""
    members = {f"{version}/{path.name}": path.read_bytes() for path in folder.iterdir()}
    target = Path(__file__).with_name(archive_name)
    with zipfile.ZipFile(target, "a") as old:
        others = (name for name in old.namelist() if not name.startswith(f"{version}/"))
        members.update((name, old.read(name)) for name in others)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as archive:
        for name in sorted(members):
            archive.writestr(name, members[name])
