"""Lets `nnx.tabulate` print calls that take or return a custom pytree, such as `Noise`.

Flax 0.12 prints only lists, tuples and dictionaries. On any other pytree it raises, and leaves the methods
of every class in the model wrapped. It has no hook for other types, so its formatter is wrapped here.
"""

from typing import Any

import jax
from flax.nnx import summary

_FORMATTER = "_maybe_pytree_to_dict"


def let_tabulate_print_any_pytree() -> None:
    """Changes nothing for the arguments that Flax can already print."""
    format_pytree = vars(summary).get(_FORMATTER)
    if format_pytree is None:  # It is private, so another version of Flax may not have it.
        return

    def format_with_any_pytree(tree: Any) -> Any:
        return format_pytree(jax.tree.map(_as_dictionary, tree, is_leaf=_is_custom))

    setattr(summary, _FORMATTER, format_with_any_pytree)


def _is_custom(node: Any) -> bool:
    is_builtin = node is None or isinstance(node, list | tuple | dict)
    return not is_builtin and not jax.tree_util.all_leaves([node])


def _as_dictionary(node: Any) -> Any:
    if not _is_custom(node):
        return node
    leaves = jax.tree.leaves_with_path(node)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
