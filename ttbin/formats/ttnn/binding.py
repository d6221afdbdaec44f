"""A form, matched with the tables that one layout has for it."""

from ttbin.formats.flat.schema import TableType, Union
from ttbin.formats.ttnn.forms import RESTATING_FIELDS, Form, Part

# Fields that say nothing which the op does not, and that are worked out when writing.
_IMPLIED = ("type", "device", "chip_ids", "callee_name", "program_hash", "input_dtype")


class Binding:
    def __init__(self, form: Form, table: TableType) -> None:
        self.form, self.table = form, table
        self.inner = _member(table, form.union, form.member)
        fields = {**table.fields, **(self.inner.fields if self.inner else {})}

        def field_of(part: Part) -> str:
            return next((name for name in part.fields if name in fields), "")

        # Each part with the name of its field, which is empty if this layout has none.
        self.operands = [(part, field_of(part)) for part in form.operands]
        self.results = [(part, field_of(part)) for part in form.results]
        self.attributes = [(part, field_of(part)) for part in form.attributes.values()]
        claimed = {field for _, field in (*self.operands, *self.results, *self.attributes)}
        self.restating = {field: name for field, name in RESTATING_FIELDS.items() if field in fields.keys() - claimed}
        self.implied = [field for field in _IMPLIED if field in fields and field not in claimed]
        self.understood = frozenset({*claimed, *self.restating, *self.implied, form.union if self.inner else ""})
        # A scalar that is not optional always says something, even when the file leaves it out.
        self.unexplained = [name for name in fields if name not in self.understood and fields[name].default is not None]

    def owner(self, field: str) -> TableType:
        return self.inner if self.inner and self.is_inner(field) else self.table

    def is_inner(self, field: str) -> bool:
        return self.inner is not None and field in self.inner.fields


def _member(table: TableType, field: str, name: str) -> TableType | None:
    union = table.fields[field].type if field in table.fields else None
    member = union.member(union.tags[name]) if isinstance(union, Union) and name in union.tags else None
    return member if isinstance(member, TableType) else None
