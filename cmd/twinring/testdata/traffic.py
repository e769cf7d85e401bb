"""Usage: traffic.py HOST PORT. Runs a round of calls for each line of input."""

import sys

from pymemcache.client.base import Client
from pymemcache.exceptions import MemcacheServerError

mc = Client((sys.argv[1], int(sys.argv[2])), default_noreply=False, timeout=20, no_delay=True)


def swap():
    mc.set("swapped", "before")
    try:
        return mc.cas("swapped", "after", mc.gets("swapped")[1])
    except MemcacheServerError:
        return False


for n, _ in enumerate(sys.stdin):
    for i in range(20):
        row, gone = f"row:{i}", f"gone:{i}"
        assert n == 0 or mc.get(row) == b"%d" % (n - 1)
        assert mc.set(row, n, expire=600)
        mc.set(gone, "x", noreply=True)
        assert mc.delete(gone)
        assert mc.get_many([row, gone]) == {row: b"%d" % n}
    # A cas that is in flight at a kill may fail, but the next must work.
    assert swap() or swap()
    print("ok", flush=True)
