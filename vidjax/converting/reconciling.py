"""The one rule between a config and a checkpoint.

What the user did not set comes from the checkpoint. What they set is obeyed, or refused by name.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from vidjax.converting.family import Family, family_of
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.calls import Call, defaults, is_part, is_same, parameters, without_inherited_defaults

# Arguments that only training feels. They belong to the new recipe, so a checkpoint does not state them.
REGULARISERS = ("dropout", "attention_dropout", "stochastic_depth", "tube_dropping")


@dataclasses.dataclass(frozen=True)
class Reconciled:
    """The backbone to build, and each difference between the config and the checkpoint, in words.

    Attributes:
        obeyed: where the user's value replaces the checkpoint's.
        overruled: where the checkpoint's value replaces a shipped config's.
    """

    backbone: Call
    obeyed: list[str]
    overruled: list[str]


def for_class_of(source: Source, wanted: Call, base: type) -> Call:
    """`wanted`, or the same request of the class that one of our own models has, if the user chose none."""
    if source.description is None:
        return wanted
    held: Any = source.description.backbone_call.factory
    asked: Any = wanted.factory
    is_related = _are_related(held, asked)
    if not issubclass(held, base) or (wanted.is_chosen("factory") and not is_related):
        raise UserError(f"{source.name} holds a {held.__name__}, not a {asked.__name__}.")
    if wanted.is_chosen("factory") or held is asked:
        return wanted
    _check_takes(source, held, wanted, "backbone")
    kept = {
        name: value
        for name, value in wanted.arguments.items()
        if name == "input_shape" or wanted.is_chosen(name) or (is_related and name in parameters(held))
    }
    return dataclasses.replace(wanted, factory=held, arguments=kept)


def reconcile(source: Source, wanted: Call, family: Family, *, for_training: bool) -> Reconciled:
    """Settles each argument of the backbone."""
    stated = family.spell_out(source.settings)
    chosen = family.spell_out(wanted.chosen_arguments())
    given = family.spell_out(wanted.given_arguments())
    arguments = dict(wanted.arguments)
    result = Reconciled(wanted, [], [])

    for name, guess in source.guesses.items():
        if stated.get(name) is None and name not in chosen:
            if guess is None:
                raise UserError(
                    f"The checkpoint {source.name} does not store its {name}, and has no config.json beside "
                    f"it. Give {name}."
                )
            stated[name] = guess
            source.assumed.append(f"{name}={guess}")

    for name, held in stated.items():
        if name in ("input_shape", *family.shorthands) or (name in REGULARISERS and name in arguments):
            continue
        if isinstance(held, Call) and is_part(chosen.get(name)) and name not in family.needs_training:
            # A bare class chooses none of its settings, so it keeps the checkpoint's, such as a block's MLP.
            arguments[name] = Call(chosen[name])
        if isinstance(held, Call) and isinstance(arguments.get(name), Call):
            arguments[name] = _reconcile_part(source, f"backbone.{name}", arguments[name], held, result)
        elif name not in chosen:
            arguments[name] = held
            if name in given and held is not None and not is_same(given[name], held):
                result.overruled.append(_difference(f"backbone.{name}", held, given[name]))
        elif not is_same(chosen[name], held):
            if held is not None:
                _check_may_differ(source, name, held, chosen, family, for_training=for_training)
            result.obeyed.append(_difference(f"backbone.{name}", chosen[name], held))

    if arguments.get("input_shape") is None and "input_shape" in stated:
        arguments["input_shape"] = stated["input_shape"]
    _name_size(arguments, stated, chosen, family)
    backbone = Call(wanted.factory, _taken_by(wanted.factory, arguments, source))
    return dataclasses.replace(result, backbone=without_inherited_defaults(backbone))


def _reconcile_part(source: Source, path: str, wanted: Call, held: Call, result: Reconciled) -> Call:
    """The same rule, for a part such as an attention or a modality."""
    factory = held.factory
    if wanted.factory is not held.factory:
        if wanted.is_chosen("factory"):
            result.obeyed.append(_difference(path, wanted, held))
            if not _are_related(wanted.factory, held.factory):
                return wanted
            factory = wanted.factory
        else:
            _check_takes(source, held.factory, wanted, path)
            result.overruled.append(_difference(path, held, wanted))
    known = parameters(factory)
    arguments = dict(wanted.arguments) if factory is wanted.factory else {}
    arguments |= {name: value for name, value in held.arguments.items() if name in known}
    for name, value in wanted.arguments.items():
        before = held.arguments.get(name)
        if name not in known:
            continue
        if isinstance(value, Call) and isinstance(before, Call):
            arguments[name] = _reconcile_part(source, f"{path}.{name}", value, before, result)
        elif wanted.is_chosen(name):
            arguments[name] = value
            if name in held.arguments and not is_same(value, before):
                result.obeyed.append(_difference(f"{path}.{name}", value, before))
        elif wanted.is_given(name) and name in held.arguments and not is_same(value, before):
            result.overruled.append(_difference(f"{path}.{name}", before, value))
    return without_inherited_defaults(Call(factory, arguments))


def _are_related(first: Any, second: Any) -> bool:
    if issubclass(first, second) or issubclass(second, first):
        return True
    return family_of(first) is family_of(second) and family_of(first) is not Family


def _check_takes(source: Source, factory: Callable[..., Any], wanted: Call, path: str) -> None:
    for name in wanted.chosen_arguments():
        if name != "input_shape" and name not in parameters(factory):
            raise UserError(
                f"{path}.{name} is set, but {source.name} holds a {factory.__name__} there, which has no "
                "such setting. Leave it unset."
            )


def _check_may_differ(
    source: Source, name: str, held: Any, chosen: Mapping[str, Any], family: Family, *, for_training: bool
) -> None:
    if name in family.fixed:
        advice = "Leave it unset, or use a checkpoint that matches."
    elif name in family.needs_training and not for_training:
        advice = "Leave it unset, or fine-tune with a new head."
    else:
        return
    origin = ""
    for shorthand, table in family.shorthands.items():
        if shorthand in chosen and table[chosen[shorthand]].get(name) == chosen[name]:
            origin = f" ({shorthand} {chosen[shorthand]})"
    raise UserError(
        f"The checkpoint {source.name} has {name}={_shown(held)}, but the model asks for "
        f"{_shown(chosen[name])}{origin}. {advice}"
    )


def _name_size(
    arguments: dict[str, Any], stated: Mapping[str, Any], chosen: Mapping[str, Any], family: Family
) -> None:
    """Keeps a shorthand true to the sizes that were taken, so that no record calls a ViT-Ti "B"."""
    for shorthand, table in family.shorthands.items():
        if shorthand in chosen:
            continue
        if stated.get(shorthand) is not None:
            arguments[shorthand] = stated[shorthand]
        for key, sizes in table.items():
            if all(is_same(arguments.get(name), value) for name, value in sizes.items()):
                arguments[shorthand] = key


def _taken_by(factory: Callable[..., Any], arguments: dict[str, Any], source: Source) -> dict[str, Any]:
    """A subclass with a signature of its own may have no way to be told some of the checkpoint's settings."""
    known = parameters(factory)
    usual: dict[str, Any] = {}
    for base in reversed(factory.__mro__):  # type: ignore[attr-defined]
        usual |= defaults(base) if is_part(base) else {}
    for name, value in arguments.items():
        if name not in known and name in usual and not is_same(value, usual[name]):
            source.assumed.append(f"that {factory.__name__}, which takes no {name}, has {_shown(value)}")
    return {name: value for name, value in arguments.items() if name in known}


def _difference(path: str, taken: Any, replaced: Any) -> str:
    return f"{path}={_shown(taken)} in place of {_shown(replaced)}"


def _shown(value: Any) -> str:
    return value.factory.__name__ if isinstance(value, Call) else repr(value)
