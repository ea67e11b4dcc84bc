"""long_link.py SECONDS: gives the packets for FAR_ADDRESS this round trip, until it is killed.

They leave through a TUN device, wait, and come back with their two addresses swapped, which keeps
their checksums right. TCP sees the usual MTU of 1,500, but its segments pass in batches as they do
to a network card. That lets two cores fill a link of several Gbit/s.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import sys
import time

from tools import FAR_ADDRESS, NEAR_ADDRESS, sh

# From <linux/if_tun.h>.
SET_INTERFACE, SET_OFFLOAD = 0x400454CA, 0x400454D0
TUN, NO_PACKET_INFO, OFFLOAD_HEADER = 0x1, 0x1000, 0x4000
CHECKSUM_OFFLOAD, SEGMENTATION_OFFLOAD = 0x1, 0x2
# Where the two addresses of IPv4 are, after the ten bytes of the offload header.
SOURCE, DESTINATION, REST = 22, 26, 30
LARGEST_PACKET = 66_000
# The packets in flight are bounded by TCP's windows. The device's own queue drops what exceeds this.
QUEUE_PACKETS = 20_000


def open_device() -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, SET_INTERFACE, struct.pack("16sH22x", b"long", TUN | NO_PACKET_INFO | OFFLOAD_HEADER))
    fcntl.ioctl(device, SET_OFFLOAD, CHECKSUM_OFFLOAD | SEGMENTATION_OFFLOAD)
    sh(
        "sysctl -qw net.ipv4.conf.long.route_localnet=1 && ip link set long addrgenmode none && "
        f"ip address add {NEAR_ADDRESS} peer {FAR_ADDRESS} dev long scope link && "
        f"ip link set long up txqueuelen {QUEUE_PACKETS} && ip route add {FAR_ADDRESS} dev long table local"
    )
    return device


def relay(device: int, delay: float) -> None:
    waiting: collections.deque[tuple[float, bytes]] = collections.deque()
    while True:
        select.select([device], [], [], max(waiting[0][0] - time.monotonic(), 0) if waiting else None)
        with contextlib.suppress(BlockingIOError):
            while True:
                packet = os.read(device, LARGEST_PACKET)
                waiting.append((time.monotonic() + delay, packet))
        now = time.monotonic()
        while waiting and waiting[0][0] <= now:
            view = memoryview(waiting.popleft()[1])
            os.writev(device, [view[:SOURCE], view[DESTINATION:REST], view[SOURCE:DESTINATION], view[REST:]])


if __name__ == "__main__":
    opened = open_device()
    print("up", flush=True)
    relay(opened, float(sys.argv[1]) / 2)
