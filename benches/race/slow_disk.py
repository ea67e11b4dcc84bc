"""slow_disk.py FILE MOUNT_POINT SECONDS: shows a file through FUSE, and answers each request late.

Any number of requests may wait at once, as on network storage. Kernels without device-mapper have
no other way to delay a disk, and libfuse's few threads would limit the depth of its queue.
It ends when the file is unmounted.
"""

import collections
import errno
import mmap
import os
import select
import struct
import subprocess
import sys
import time

# From <linux/fuse.h>.
GETATTR, OPEN, READ, WRITE, STATFS, RELEASE, FSYNC, INIT, INTERRUPT, FALLOCATE = 3, 14, 15, 16, 17, 18, 20, 26, 36, 43
ASYNC_READ, BIG_WRITES, ASYNC_DIO, MAX_PAGES = 1 << 0, 1 << 5, 1 << 15, 1 << 22
HEADER_BYTES, WRITE_HEADER_BYTES = 40, 40
REQUEST_BYTES = 1 << 20
QUEUE_DEPTH = 1024


def answer(operation: int, body: memoryview, file: int) -> bytes | None:
    """None for what is not supported."""
    if operation in (READ, WRITE):
        _, offset, size = struct.unpack_from("QQI", body)
        if operation == READ:
            return os.pread(file, size, offset)
        os.pwrite(file, body[WRITE_HEADER_BYTES:], offset)
        return struct.pack("I4x", size)
    if operation == FALLOCATE:
        _, offset, size = struct.unpack_from("QQQ", body)
        with mmap.mmap(file, size, offset=offset) as mapped:
            mapped.madvise(mmap.MADV_REMOVE)
        return b""
    flags = ASYNC_READ | BIG_WRITES | ASYNC_DIO | MAX_PAGES
    pages = REQUEST_BYTES // mmap.PAGESIZE
    return {
        INIT: struct.pack("4I2H2IH34x", 7, 31, 0, flags, QUEUE_DEPTH, QUEUE_DEPTH, REQUEST_BYTES, 1, pages),
        GETATTR: struct.pack("Q8x2Q44x2I20x", 86_400, 1, os.fstat(file).st_size, 0o100600, 1),
        STATFS: struct.pack("40x3I28x", 4096, 255, 4096),
        OPEN: bytes(16),
        RELEASE: b"",
        FSYNC: b"",
    }.get(operation)


def serve(kernel: int, file: int, delay: float) -> None:
    waiting: collections.deque[tuple[float, int, bytes | None]] = collections.deque()
    request = memoryview(bytearray(2 * REQUEST_BYTES))
    while True:
        while waiting and waiting[0][0] <= time.monotonic():
            _, number, body = waiting.popleft()
            status = -errno.ENOSYS if body is None else 0
            os.writev(kernel, [struct.pack("IiQ", 16 + len(body or b""), status, number), body or b""])
        timeout = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        if select.select([kernel], [], [], timeout)[0]:
            due = time.monotonic() + delay
            length = os.readv(kernel, [request])
            _, operation, number = struct.unpack_from("IIQ", request)
            if operation != INTERRUPT:
                waiting.append((due, number, answer(operation, request[HEADER_BYTES:length], file)))


def main() -> None:
    backing, point, delay = sys.argv[1:]
    kernel = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={kernel},rootmode=100000,user_id=0,group_id=0"
    subprocess.run(["mount", "-i", "-t", "fuse", "-o", options, "slow", point], pass_fds=[kernel], check=True)
    print("mounted", flush=True)
    try:
        serve(kernel, os.open(backing, os.O_RDWR), float(delay))
    except OSError as error:
        if error.errno != errno.ENODEV:
            raise


if __name__ == "__main__":
    main()
