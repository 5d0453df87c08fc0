"""Copies the training shards with 30% of the captions swapped among their pictures: swap_captions.py OUTPUT.tar."""

import io
import random
import sys
import tarfile
from pathlib import Path


def main() -> None:
    members: dict[str, bytes] = {}
    for shard in sorted(Path(__file__).parent.glob("train-*.tar.gz")):
        with tarfile.open(shard) as tar:
            members |= {member.name: file.read() for member in tar if (file := tar.extractfile(member))}
    captions = [name for name in members if name.endswith(".txt")]
    chosen = random.Random(0).sample(captions, round(0.3 * len(captions)))
    members |= {name: members[other] for name, other in zip(chosen, chosen[1:] + chosen[:1], strict=True)}
    with tarfile.open(sys.argv[1], "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main()
