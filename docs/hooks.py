"""Fills the reference's page of commands from their own help, when the site is built."""

import argparse
import os

from gpudep.cli.arguments import _parser

MARK = "<!-- commands -->"


def on_page_markdown(markdown, **_):
    if MARK not in markdown:
        return markdown
    os.environ["COLUMNS"] = "100"
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    sections = [
        f"## gpudep {name}\n\n```text\n{command.format_help()}```\n"
        for name, command in commands.choices.items()
    ]
    return markdown.replace(MARK, "\n".join(sections))
