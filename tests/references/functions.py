"""Functions as users store them.

`python tests/references/functions.py FILE`, run with cloudpickle under some version of Python, adds them to a zip file.
"""

import math
import sys
import zipfile

RATE = 0.5


def make(scale=3.0):
    def straight(x, a, /, b=2, *rest, c=1e999, **more):
        (u, v), w = (x, -a), [x, +b, ~b][1:]
        u, v = v, u
        u **= 2
        return round(scale * math.exp(-RATE * v) + u // b, ndigits=3), w, v < c, "a b".count(" "), rest, more

    return {
        "lambda": lambda x, a: (a * x - 1j) / 2 + scale,
        "straight": straight,
        "branch": lambda x, a: scale if x > a else a,
        "loop": lambda x, a: sum([x * a * scale for _ in range(2)]),
    }


if __name__ == "__main__":
    import cloudpickle

    with zipfile.ZipFile(sys.argv[1], "a", zipfile.ZIP_LZMA) as archive:
        archive.writestr("{}.{}".format(*sys.version_info), cloudpickle.dumps(make()))
