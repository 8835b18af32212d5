"""Class files with one class a line: a name alone, or a name and a number in either order."""

import re
import string
from collections.abc import Sequence

from vidjax.data.sources.cells import whole_number
from vidjax.data.sources.class_columns import ClassEntry, is_class_column
from vidjax.data.sources.tables import column_name
from vidjax.data.sources.text import Line
from vidjax.errors import UserError

_NUMBER = r"[\"']?(?P<number>[+-]?\d+(?:\.0+|\.\d+[eE]\+\d\d?|[eE]\+\d\d?)?)[\"']?"
_SPACE = r"\s+"
_SEPARATORS = (
    r" *\t\s*",
    *(rf"\s*{mark}\s*" for mark in (",", ";", r"\|", ":", "[-=]>", "=")),
    r"\s+[-\u2013]\s+",
)
_LAYOUTS = [
    *((rf"{_NUMBER}{separator}(?P<name>.+)", False) for separator in (*_SEPARATORS, r"[.)]\s+")),
    *((rf"(?P<name>.+?){separator}{_NUMBER}", False) for separator in _SEPARATORS),
    # With only a space between them, the number may be part of the name.
    (rf"{_NUMBER}{_SPACE}(?P<name>.+)", True),
    (rf"(?P<name>.+?){_SPACE}{_NUMBER}", True),
]
_MAX_TITLES = 5
_QUOTED = re.compile(r"\"((?:[^\"]|\"\")*)\"|'(.*)'")
_SEVERAL_CELLS = re.compile(r"\t|[;|]|,(?! )|\", *\"|(\s\d+){2}$")
# A first line that no one would call a class, unlike "action".
_HEADING = re.compile(
    r"((class|label|category|action|display)_?)?(names?|labels?)|class|category|(\w+_)?(classes|labels|categories)"
    r"|class_?list|label_?map"
)
# What is left of a class's number after a slip: NaN, #REF!, "about 3".
_SPOILT_NUMBER = re.compile(r"nan|n/?a|null|inf(inity)?|[-?]|#\S+|\S+ \d{1,3}|\d+\.\d+", re.IGNORECASE)
_ADVICE = "Write one `number,name` a line, or start the line with # if it is a title."


def class_lines(lines: Sequence[Line]) -> list[Line]:
    """Without comments, and without the separators that a spreadsheet leaves at the end of a row."""
    kept = []
    for where, line in lines:
        text = line if line.endswith(('"', "'")) else re.sub(r"\s+#\s.*", "", line)
        text = text.rstrip(",;\t ")
        if not text.strip('",;') or re.match(r"\"?#(?!\d)|//|sep=", text):
            continue
        kept.append((where, text))
    return kept


def numbered_entries(lines: Sequence[Line]) -> list[ClassEntry] | None:
    """For lines that all pair a number with a name in one way, below any titles. None for other files."""
    nearly = None
    for pattern, is_spaced in _LAYOUTS:
        matches = [re.fullmatch(pattern, text) for _, text in lines]
        entries = [
            ClassEntry(where, number, match["name"])
            for (where, _), match in zip(lines, matches, strict=True)
            if match and (number := whole_number(match["number"])) is not None
        ]
        if not entries or (is_spaced and _numbers_are_in_names(entries, len(lines))):
            continue
        num_titles = next(index for index, match in enumerate(matches) if match)
        if len(entries) == len(lines) - num_titles and (len(entries) > 1 or len(lines) <= 2):
            if num_titles:
                _check_title(lines[num_titles - 1], entries, is_spaced=is_spaced)
            return _checked(entries)
        if nearly is None and len(entries) > len(lines) / 2 and None in matches[num_titles:]:
            nearly = lines[matches.index(None, num_titles)]
    if nearly:
        raise UserError(f"{nearly[0]}: {nearly[1]!r} is not numbered like the other classes. {_ADVICE}")
    return None


def named_entries(written: Sequence[Line], *, is_spreadsheet: bool) -> list[ClassEntry]:
    """One name a line, counting from 0. A title taken for a name would shift all, so doubt is refused."""
    lines = class_lines(written)
    if len(lines) == 1 and "," in lines[0][1] and not _QUOTED.fullmatch(lines[0][1]):
        lines = [(lines[0][0], name.strip()) for name in lines[0][1].split(",")]
    if num_headings := _count_headings(lines, written):
        lines = lines[num_headings:]
    elif len(lines) > 1 and _may_be_title(lines, written, is_spreadsheet=is_spreadsheet):
        raise UserError(f"{lines[0][0]}: {lines[0][1]!r} could be a heading or the first class. {_ADVICE}")
    _check_quotes(lines)
    if all(text.startswith(("- ", "* ")) for _, text in lines):
        lines = [(where, text[2:].strip()) for where, text in lines]
    for where, text in lines:
        if not _QUOTED.fullmatch(text) and re.search(r"\t|[{}]$|^\d+[,;:|]|[,;:|=] *\d+$", text):
            raise UserError(f"{where}: {text!r} is more than the name of a class. {_ADVICE}")
    if lines and all(_has_several_cells(text) for _, text in lines):
        raise UserError(
            f"{lines[0][0]}: these lines have several columns. Head the one with the names `name`."
        )
    return [ClassEntry(where, number, _unquoted(text)) for number, (where, text) in enumerate(lines)]


def _count_headings(lines: Sequence[Line], written: Sequence[Line]) -> int:
    """A heading such as `label` counts on the first line, or below titles that a blank line ends."""
    for index, (_, text) in enumerate(lines[:_MAX_TITLES]):
        is_heading = _HEADING.fullmatch(column_name(text)) or text.endswith(":")
        if is_heading and (index == 0 or _is_before_blank(lines[index - 1], written)):
            has_second = index + 1 < len(lines) and _HEADING.fullmatch(column_name(lines[index + 1][1]))
            return index + (2 if has_second else 1)
    return 0


def _may_be_title(lines: Sequence[Line], written: Sequence[Line], *, is_spreadsheet: bool) -> bool:
    first, second = (text for _, text in lines[:2])
    if is_spreadsheet and is_class_column(column_name(first)):
        return True
    if _HEADING.fullmatch(column_name(second)) or re.fullmatch(r"[-=]{3,}", second):
        return True
    if first.isdecimal() and not any(text.isdecimal() for _, text in lines[1:]):
        return True  # The number of classes, or a data frame's heading.
    return len(lines) > 2 and _is_before_blank(lines[0], written) and not _is_before_blank(lines[1], written)


def _is_before_blank(line: Line, written: Sequence[Line]) -> bool:
    prefix = line[0].rstrip(string.digits)
    following = f"{prefix}{int(line[0].removeprefix(prefix)) + 1}"
    return not dict(written).get(following, "").strip('",;')


def _check_title(line: Line, entries: Sequence[ClassEntry], *, is_spaced: bool) -> None:
    """The line above the numbered ones may be a class whose number is missing."""
    where, text = line
    _check_quotes([line])
    cells = [cell.strip(' "') for cell in re.split(r"[,;\t|:=]", text)]
    if len(cells) == 1 or is_spaced:
        is_class = min(entry.number for entry in entries) > 1 and not is_class_column(
            column_name(text.split()[0])
        )
    else:
        is_class = any(map(_SPOILT_NUMBER.fullmatch, cells))
    if is_class and not _HEADING.fullmatch(column_name(text)):
        raise UserError(f"{where}: {text!r} has no number, but the other lines do. {_ADVICE}")


def _check_quotes(lines: Sequence[Line]) -> None:
    for where, text in lines:
        if text.startswith('"') and text.count('"') % 2:
            raise UserError(f"{where}: a quote is left open.")


def _numbers_are_in_names(entries: Sequence[ClassEntry], num_lines: int) -> bool:
    """As in `level 1`, `level 2`, or in a few names such as `3 point shot` among many without."""
    num_names = len({entry.name for entry in entries})
    num_numbers = len({entry.number for entry in entries})
    if num_names < len(entries) and (num_names == 1 or num_numbers < len(entries)):
        return True
    is_numbering = len(entries) > 1 and min(entry.number for entry in entries) <= 1
    return len(entries) <= num_lines / 2 and not is_numbering


def _checked(entries: Sequence[ClassEntry]) -> list[ClassEntry] | None:
    if any(_has_several_cells(entry.name) for entry in entries):
        return None
    if len(entries) > 1 and entries[-1].name.lower() == "total":
        raise UserError(
            f"{entries[-1].where}: a total is no class, and these may be counts. Remove it if not."
        )
    entries = [entry._replace(name=_unquoted(entry.name)) for entry in entries]
    if all(entry.name.isdecimal() for entry in entries) and any(int(e.name) != e.number for e in entries):
        raise UserError(f"{entries[0].where}: either number could be the name. Add the header `id,name`.")
    return entries


def _has_several_cells(text: str) -> bool:
    return not _QUOTED.fullmatch(text) and bool(_SEVERAL_CELLS.search(text))


def _unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text)
    if match is None:
        return text
    return (match[2] if match[1] is None else match[1].replace('""', '"')).strip()
