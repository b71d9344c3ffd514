"""Reads the manual's examples, so that tests can hold them against real runs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"

# Times, shares, counts and replicas' ids change from run to run. Line numbers, ranks and names do not.
_FIGURE = re.compile(r"(?<=\w#)\w+|(?<![\w:])(?<!rank )x?\d+([.,]\d+)*( m?s\b)?")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.M | re.S)


def commands(block):
    """Each command of a `console` block, with the output that is quoted below it."""
    return [each.partition("\n")[::2] for each in re.split(r"^\$ ", block, flags=re.M)[1:]]


def assert_example(page, output):
    """For a page that quotes one command."""
    ((_, quote),) = commands(*blocks(page, "console"))
    assert_quoted(quote, output)


def assert_quoted(quote, output):
    """Line by line, since the manual wraps sentences and leaves parts out."""

    def plain(text):
        return _FIGURE.sub("N", " ".join(text.split()))

    lines = [line.removesuffix("...") for line in quote.splitlines()]
    wrong = [line for line in lines if plain(line) not in plain(output)]
    assert not wrong, f"The manual quotes {wrong}, but the output is:\n{output}"
