"""Picking a table's rows by their labels."""

from robustvit.data.known import squash
from robustvit.errors import InputError
from robustvit.reproduction.plan import PlannedRows


def filtered(tables: dict[str, PlannedRows], filters: dict[str, str | None]) -> dict[str, PlannedRows]:
    for position, (flag, words) in enumerate(filters.items()):
        if words is None:
            continue
        known = {_plain(labels[position]): labels[position] for rows in tables.values() for labels in rows}
        wanted = {_plain(word): word for word in words.split(",")}
        if strangers := wanted.keys() - known.keys():
            choices = ", ".join(filter(None, known.values()))
            raise InputError(f"no row has {flag} {wanted[min(strangers)]!r}: choose from {choices}")
        tables = {
            name: {labels: row for labels, row in rows.items() if _plain(labels[position]) in wanted}
            for name, rows in tables.items()
        }
    return {name: rows for name, rows in tables.items() if rows}


def _plain(label: str) -> str:
    """
    >>> _plain("SMART+ T=3") == _plain("smart_plus T=3")
    True
    """
    return squash(label.replace("+", "plus"))
