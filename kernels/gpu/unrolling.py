"""Asks, in LLVM source, for every loop of a known count to be unrolled in full.

One index that is not a constant would leave a thread's whole state in memory, and not in registers. The request is
metadata on a loop's jump back, which the optimiser loses when it merges blocks. So each loop gets one last block,
with an operation in it that makes no code and cannot be removed.
"""

import re
from collections.abc import Iterator
from itertools import count

_REQUEST = 100  # the number of its metadata node; those of the loops follow
_INCOMING = r"\[ [^\]]*, %(\w+) \]"  # a value of a phi, with the block that it comes from


def _split_phi(phi: re.Match[str], ends: list[str], last: str, gathered: list[str]) -> str:
    """The values that came from the `ends` of a loop are now gathered in its `last` block."""
    name, kind, values = phi[1], phi[2], list(re.finditer(_INCOMING, phi[3]))
    gathered.append(f"  %{last}.{name} = phi {kind} {', '.join(v[0] for v in values if v[1] in ends)}\n")
    kept = [v[0] for v in values if v[1] not in ends]
    return f"  %{name} = phi {kind} {', '.join(kept)}, [ %{last}.{name}, %{last} ]"


def _last_block(blocks: dict[str, str], head: str, ends: list[str], node: int) -> str:
    """Sends the jumps from the `ends` of a loop to its `head` through a new block, which is returned."""
    last, gathered = f"last{head}", list[str]()
    for end in ends:
        blocks[end] = re.sub(rf"label %{head}\b", f"label %{last}", blocks[end])
    phis = r"(?m)^  %(\d+) = phi (.+?) (\[ .*)$"
    blocks[head] = re.sub(phis, lambda phi: _split_phi(phi, ends, last, gathered), blocks[head])
    return f"{last}:\n{''.join(gathered)}  call void @llvm.sideeffect()\n  br label %{head}, !llvm.loop !{node}\n"


def _mark_loops(function: str, nodes: Iterator[int]) -> str:
    first, *parts = re.split(r"(?m)^; <label>:(\d+).*\n", function)
    blocks, loops, passed = dict(zip(parts[::2], parts[1::2], strict=True)), dict[str, list[str]](), set[str]()
    for label, block in blocks.items():
        passed.add(label)
        for head in sorted(passed.intersection(re.findall(r"label %(\d+)", block))):
            loops.setdefault(head, []).append(label)
    added = [_last_block(blocks, head, ends, next(nodes)) for head, ends in loops.items()]
    return "".join([first, *blocks.values(), *added])  # LLVM 7 numbers the blocks by their order


def with_loops_unrolled(source: str) -> str:
    nodes = count(_REQUEST + 1)
    marked = re.sub(r"(?ms)^define.*?(?=^\})", lambda function: _mark_loops(function[0], nodes), source)
    loops = [f"!{node} = distinct !{{!{node}, !{_REQUEST}}}" for node in range(_REQUEST + 1, next(nodes))]
    return "\n".join(
        [marked, "declare void @llvm.sideeffect()", f'!{_REQUEST} = !{{!"llvm.loop.unroll.full"}}', *loops]
    )
