"""The storage files of a rosbag2, each read as far as it is whole.

A recorder that loses power leaves no metadata.yaml, and a last file without its end. `ros2 bag reindex` writes a
metadata.yaml that disagrees with the files. So topics and counts are taken from the files themselves.
"""

import contextlib
import functools
import io
import logging
import shutil
import sqlite3
import struct
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import lz4.frame
import yaml
from rosbags.rosbag2 import Reader, ReaderError

from vrf_perception.errors import DataError
from vrf_perception.media.images import natural_order

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # a serialized message starts with a zero byte instead
MCAP_MAGIC = b"\x89MCAP0\r\n"
_SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 3, 4, 5, 6, 15  # MCAP's opcodes
_DAMAGE = (ReaderError, sqlite3.DatabaseError, zstd.ZstdError, struct.error, EOFError, RuntimeError, ValueError)

Message = tuple[str, int, bytes]
"""Topic, time of recording in nanoseconds, and serialized message."""

log = logging.getLogger("vrf_perception")


def storage_files(path: Path) -> list[Path]:
    """In the order of recording. `path` is a bag's folder, its metadata.yaml, or one storage file."""
    if path.is_file() and path.name.endswith(SUFFIXES):
        return [path]
    folder = path.parent if path.name == "metadata.yaml" else path
    found = [file for file in folder.glob("[!.]*") if file.name.endswith(SUFFIXES)]
    found = [file for file in found if file.with_suffix("") not in found]  # the archive of a file is unfinished
    listed = set()
    with contextlib.suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        metadata = yaml.safe_load((folder / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        listed = {Path(name).name for name in metadata["relative_file_paths"]}
    if present := [file for file in found if file.name in listed]:
        if missing := listed - {file.name for file in present}:
            log.warning("%s lacks %s, which its metadata.yaml lists", folder, ", ".join(sorted(missing)))
        found = present
    if not found:
        raise DataError(f"{path} is not a ROS 2 bag: name a .mcap or .db3 file or its folder, or run `vrf bag`")
    return sorted(found, key=natural_order)


class Storage(contextlib.ExitStack):
    """One file. Damage ends its messages early, with a warning.

    Attributes:
        types, counts: the message type of each topic, and how many messages it has.
        definitions: the text that defines each message type, where the file stores it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._warned = path, False
        self.types: dict[str, str] = {}
        self.definitions: dict[str, str] = {}
        self.counts: Counter[str] = Counter()

    def open(self) -> None:
        file = self._decompressed() if self.path.suffix == ".zstd" else self.path
        with self._until_damage():
            if file.suffix == ".db3":
                self._read = self._read_sqlite
                self._open_sqlite(file)
            else:
                self._open_mcap(file)

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        if any(self.counts[topic] for topic in topics):
            with self._until_damage():
                for topic, time, data in self._read(topics):
                    yield topic, time, zstd.decompress(data) if data[:4] == ZSTD_MAGIC else bytes(data)

    @contextlib.contextmanager
    def _until_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if not self._warned:
                log.warning("%s is cut off or damaged, and is read as far as it is whole (%s)", self.path, error)
            self._warned = True

    def _scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="vrf_bag.")))

    def _decompressed(self) -> Path:
        file = self._scratch() / self.path.stem
        with self._until_damage(), zstd.open(self.path) as archive, file.open("wb") as plain:
            while block := archive.read1():
                plain.write(block)
        return file

    def _open_sqlite(self, file: Path) -> None:
        """Lists the rows by a scan of the table, since an index may be the part that is damaged."""
        options = "immutable=1"
        if journals := [path for end in ("-wal", "-journal") if (path := Path(f"{file}{end}")).exists()]:
            scratch = self._scratch()  # SQLite applies a journal by writing, which the user's files are spared
            for path in (file, *journals):
                shutil.copyfile(path, scratch / path.name)
            file, options = scratch / file.name, "mode=rw"
        self._rows: list[tuple[int, int, str]] = []
        self._database = sqlite3.connect(f"{file.absolute().as_uri()}?{options}", uri=True, check_same_thread=False)
        self.callback(self._database.close)
        self._database.execute("PRAGMA writable_schema = ON")  # accepts a file that is shorter than its header says
        names = {}
        for number, topic, msgtype in self._database.execute("SELECT id, name, type FROM topics"):
            names[number], self.types[topic] = topic, msgtype
        with contextlib.suppress(sqlite3.DatabaseError):  # Humble's bags have no such table
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
            self.definitions.update(self._database.execute(query))
        for time, row, number in self._database.execute("SELECT timestamp, id, topic_id FROM messages NOT INDEXED"):
            if number in names:
                self._rows.append((time, row, names[number]))
                self.counts[names[number]] += 1

    def _read_sqlite(self, topics: Collection[str]) -> Iterator[Message]:
        for time, row, topic in sorted(entry for entry in self._rows if entry[2] in topics):
            for (data,) in self._database.execute("SELECT data FROM messages WHERE id = ?", (row,)).fetchall():
                yield topic, time, data or b""

    def _open_mcap(self, file: Path) -> None:
        """By the index at the end of the file, or by a scan if the recorder never wrote one."""
        try:
            self._reader = self.enter_context(Reader(file))
        except (*_DAMAGE, OSError, TypeError):
            scan = functools.partial(_scan_mcap, file, self.types, self.definitions)
            self._read = lambda topics: (each for each in scan() if each[0] in topics)
            for topic, _, _ in scan():
                self.counts[topic] += 1
            return
        self._read = self._read_indexed_mcap
        for connection in self._reader.connections:
            self.types[connection.topic] = connection.msgtype
            self.definitions[connection.msgtype] = connection.msgdef.data
            self.counts[connection.topic] += connection.msgcount

    def _read_indexed_mcap(self, topics: Collection[str]) -> Iterator[Message]:
        connections = [each for each in self._reader.connections if each.topic in topics]
        return ((each.topic, time, data) for each, time, data in self._reader.messages(connections))


def _scan_mcap(file: Path, types: dict[str, str], definitions: dict[str, str]) -> Iterator[Message]:
    """The messages in file order. Fills both dictionaries, and raises an `EOFError` where the file breaks off."""
    schemas, topics = {}, {}
    with file.open("rb") as stream:
        if stream.read(len(MCAP_MAGIC)) != MCAP_MAGIC:
            raise EOFError("it does not start as MCAP does")
        for opcode, record in _mcap_records(stream, file.stat().st_size):
            if opcode == _SCHEMA:
                schemas[record[:2]] = msgtype = _mcap_string(record, 2)
                encoding = _mcap_string(record, start := 6 + len(msgtype))
                definitions[msgtype] = _mcap_string(record, start + 4 + len(encoding))
            elif opcode == _CHANNEL:
                topics[record[:2]] = topic = _mcap_string(record, 4)
                types[topic] = schemas.get(record[2:4], "")
            elif opcode == _MESSAGE and record[:2] in topics:
                yield topics[record[:2]], struct.unpack_from("<Q", record, 6)[0], record[22:]
            elif opcode == _DATA_END:
                return
    raise EOFError("it has no end")


def _mcap_records(stream: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Opcode and content of each whole record, including those inside a chunk that is itself cut off."""
    while len(header := stream.read(9)) == 9 and header[0]:  # a power cut can leave zeros at the end of a file
        opcode, length = struct.unpack("<BQ", header)
        record = stream.read(min(length, size))
        if opcode == _CHUNK:
            compression = _mcap_string(record, 28)
            content = record[40 + len(compression) :]
            if compression:
                decompressor = lz4.frame.LZ4FrameDecompressor() if compression == "lz4" else zstd.ZstdDecompressor()
                content = decompressor.decompress(content)
            yield from _mcap_records(io.BytesIO(content), len(content))
        elif len(record) == length:
            yield opcode, record


def _mcap_string(record: bytes, start: int) -> str:
    return record[start + 4 : start + 4 + struct.unpack_from("<I", record, start)[0]].decode()
