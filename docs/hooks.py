"""Fills the reference's pages of commands and of rules from the code, when the site is built."""

import argparse
import os
import re
from importlib import import_module

from gpudep.cli.arguments import _parser
from gpudep.planning import rules


def commands(_):
    os.environ["COLUMNS"] = "100"
    (parsers,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    return "\n".join(
        f"## gpudep {name}\n\n```text\n{command.format_help()}```\n"
        for name, command in parsers.choices.items()
    )


def table_of_rules(mark):
    table = getattr(import_module(f"gpudep.planning.{mark['module']}"), mark["table"])
    field = "`result.method`" if mark["table"] == "METHODS" else "`result.null`"
    return rules.markdown(table, mark["heading"] or field)


def on_page_markdown(markdown, **_):
    markdown = re.sub("<!-- commands -->", commands, markdown)
    mark = r"<!-- rules (?P<module>\w+)\.(?P<table>\w+) (as (?P<heading>.+) )?-->"
    return re.sub(mark, table_of_rules, markdown)
