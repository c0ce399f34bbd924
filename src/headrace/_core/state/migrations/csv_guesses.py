"""The release that wrote states of version 2 guessed things about CSV files that must now be said.

Such a state fits the pipeline without the arguments that say them.
"""

import copy
import itertools
import re
from collections.abc import Iterator

from headrace._core.state.tree import Tree

# Only encodings in which the release counted a file's offsets as they are counted now.
_ENCODING = r", encoding='(cp125\d|iso8859-\d+|koi8-.|mac-roman|cp437|cp85\d|utf-16-[lb]e)'"
_TEXT_COLUMN = r"(?<=['\"]): str=(?=[,\]])"
_ANSWERS = [_ENCODING, ", skip_rows=[01]", ", decimal='[,.]'", _TEXT_COLUMN]


def without_answers(tree: Tree) -> Iterator[Tree]:
    """`tree` less each choice of those arguments."""
    lines = [branch.line for branch in tree.branches if branch.node.operator == "read_csv"]
    given = [answer for answer in _ANSWERS if any(re.search(answer, line) for line in lines)]
    for count in range(1, len(given) + 1):
        for answers in itertools.combinations(given, count):
            yield _without("|".join(answers), tree)


def _without(pattern: str, tree: Tree) -> Tree:
    other = copy.copy(tree)
    other.branches = [copy.copy(branch) for branch in tree.branches]
    other.top = other.branches[-1]
    for branch in other.branches:
        branch.inputs = [other.branches[source.number] for source in branch.inputs]
        if branch.node.operator == "read_csv":
            branch.line = re.sub(pattern, "", branch.line)
    return other
