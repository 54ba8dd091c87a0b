"""Writes api.md from the docstrings."""

import inspect
import re
import textwrap
from pathlib import Path

import gi_keras as gi

PAGE = Path(__file__).with_name("api.md")
METHODS = {
    "Audit": ["beats_chance"],
    "Explanation": [
        "to_frame",
        "group_members",
        "group_summary",
        "selection_rates",
        "get_group_names",
        "get_main_contributions",
        "write_to_anndata",
        "write_gmt",
        "usual_groups",
        "by_feature",
    ],
    "GIClassifier": ["explain"],
    "GIModel": ["compile", "fit", "adapt", "explain"],
    "GroupBottleneck": ["adapt"],
    "GroupEncoder": ["adapt"],
    "Stability": ["groups"],
}


def format_signature(value: object) -> str:
    """Without annotations. Results are not made by users, and a property is not called."""
    if isinstance(value, property) or hasattr(value, "__dataclass_fields__"):
        return ""
    function = value.__init__ if inspect.isclass(value) else value
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def format_paragraph(paragraph: str) -> str:
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    title, _, body = paragraph.partition("\n")
    if not (title.endswith(":") and body.startswith("    ")):
        return paragraph
    body = re.sub(r"\n +", " ", textwrap.dedent(body))
    return f"{title}\n\n" + re.sub(r"^([*\w]+): ", r"- `\1`: ", body, flags=re.MULTILINE)


def format_entry(level: int, name: str, value: object) -> str:
    text = "\n\n".join(map(format_paragraph, inspect.getdoc(value).split("\n\n")))
    return f"{'#' * level} {name}\n\n`{name}{format_signature(value)}`\n\n{text}\n"


def render_page() -> str:
    entries = ["# API reference\n\nGenerated from the docstrings by `make_api.py`.\n"]
    for name in gi.__all__:
        if name == "plot":
            entries.append(f"## gi.plot\n\n{inspect.getdoc(gi.plot)}\n")
        else:
            entries.append(format_entry(2, f"gi.{name}", getattr(gi, name)))
        for member in gi.plot.__all__ if name == "plot" else METHODS.get(name, []):
            entries.append(format_entry(3, f"{name}.{member}", getattr(getattr(gi, name), member)))
    return "\n".join(entries)


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
