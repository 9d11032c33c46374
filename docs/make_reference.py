"""Writes docs/reference.md from the docstrings: python docs/make_reference.py"""

import dataclasses
import inspect
import textwrap
from functools import cached_property
from pathlib import Path

import fastreg as fr
import fastreg.sklearn
from fastreg.results.schema import Output

HEADER = """# Reference

Made from the docstrings by `python docs/make_reference.py`; edit those, not this page.
[Data](data.md) explains the shared arguments: `weights`, `axis`, `data`, `by`, `threads` and `progress`."""


def signature(name, function):
    """Without annotations or self."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "result")]
    return f"{name}{inspect.Signature(plain)}"


def describe(thing):
    """The docstring, with the stars of shapes such as (*batch, n) kept out of Markdown's way."""
    parts = (inspect.getdoc(thing) or "").split("`")
    parts[::2] = [part.replace("*", r"\*") for part in parts[::2]]
    return "`".join(parts)


def table(heading, rows):
    lines = [f"| `{name}` | {' '.join(text.split()).replace('|', '&#124;')} |" for name, text in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) if lines else ""


def members(cls):
    """The public properties and methods that fastreg defines, inherited ones first, in the order of the source."""
    own = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("fastreg"):
            own |= {name: member for name, member in vars(base).items() if not name.startswith("_")}
    for name, member in own.items():
        if isinstance(member, property | cached_property | Output):
            yield name, describe(member)
        elif inspect.isfunction(member) and describe(member):
            yield signature(name, member), describe(member)


def entry(name, thing):
    blocks = [f"### {name}"]
    if inspect.isfunction(thing) or ("__init__" in vars(thing) and not dataclasses.is_dataclass(thing)):
        wrapped = textwrap.fill(signature(name, thing), 100, subsequent_indent="    ", break_on_hyphens=False)
        blocks.append(f"```text\n{wrapped}\n```")
    blocks.append(describe(thing))
    if thing is fr.Status:
        blocks.append(table("Status", [(status.name, status.advice) for status in thing]))
    elif inspect.isclass(thing):
        blocks.append(table("Member", members(thing)))
    return "\n\n".join(filter(None, blocks))


def render():
    public, models, estimators = (
        {name: getattr(module, name) for name in module.__all__} for module in (fr, fr.models, fastreg.sklearn)
    )
    blocks = [HEADER]
    for title, belongs in (("Functions", inspect.isfunction), ("Classes", inspect.isclass)):
        blocks += [f"## {title}", *(entry(name, thing) for name, thing in public.items() if belongs(thing))]
    curves = [(signature(name, model.function), describe(model.function)) for name, model in models.items()]
    blocks += ["## fastreg.models", describe(fr.models), table("Model", curves)]
    blocks += ["## fastreg.sklearn", *(entry(name, thing) for name, thing in estimators.items())]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render(), encoding="utf-8")
