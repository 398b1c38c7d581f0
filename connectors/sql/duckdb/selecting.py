"""How a query's columns are selected, so that each arrives in its canonical form."""

from connectors.duck.columns import DECIMAL, declare
from connectors.duck.database import literal
from connectors.duck.messages import DuckType
from connectors.types import Column, Kind
from connectors.widening import FLOATS
from jobs.errors import SourceError

TEXT = "cast({0} as varchar)"
YEAR_ONE = -62_135_596_800
# The cast to text knows infinity and every year, which Arrow's times don't.
MOMENT = (
    f"case when epoch({{0}}) < {YEAR_ONE} then replace({TEXT}, ' (BC) ', 'T') || ' BC' "
    f"else replace({TEXT}, ' ', 'T') end"
)
SECONDS = "rtrim(rtrim(cast(nullif(microsecond({0}), 0) * 0.000001 as varchar), '0'), '.')"
CLOCK = f"nullif(hour({{0}}), 0) || 'H', nullif(minute({{0}}), 0) || 'M', {SECONDS} || 'S'"
CALENDAR = "nullif(year({0}), 0) || 'Y', nullif(month({0}), 0) || 'M', nullif(day({0}), 0) || 'D'"
FORMS = {
    **dict.fromkeys([Kind.TEXT, Kind.UUID, Kind.JSON, Kind.TIME, Kind.DECIMAL], TEXT),
    Kind.DATE: f"replace({TEXT}, '(BC)', 'BC')",
    Kind.TIMESTAMP: MOMENT,
    Kind.INSTANT: f"replace({MOMENT}, '+00', '+00:00')",
    Kind.ZONED_TIME: "cast(timezone('UTC', {0}) as varchar) || ':00'",
    Kind.INTERVAL: "case when {0} is not null then 'P' || coalesce(nullif("
    f"concat({CALENDAR}, 'T' || nullif(concat({CLOCK}), '')), ''), 'T0S') end",
}
# JSON has no words for these, so they become strings.
JSON_FLOAT = (
    f"case when isfinite({{0}}) then cast({TEXT} as json) when isnan({{0}}) then to_json('NaN') "
    "when {0} > 0 then to_json('Infinity') when {0} < 0 then to_json('-Infinity') end"
)
OTHER_SCALARS = {"enum": Kind.TEXT, "bit": Kind.TEXT, "null": Kind.TEXT, "bignum": Kind.DECIMAL}
LISTS = ("list", "array")


def select(name: str, given: DuckType, value: str) -> tuple[Column, str]:
    """The column for a value of DuckDB's type `given`, and the expression that selects it."""
    if given.id in (*LISTS, "struct", "map"):
        item = given
        while item.id in LISTS:
            item = item.children[0][1]
        column = Column(name, Kind.JSON)
        if item is not given:
            column = Column(name, Kind.ARRAY, item=select(name, item, value)[0].kind)
        return column, TEXT.format(_as_json(name, given, value, 0))
    if given.id in OTHER_SCALARS:
        return Column(name, OTHER_SCALARS[given.id]), TEXT.format(value)
    if not (scalar := declare(name, given.sql)):
        raise SourceError(
            f"Column {name!r} has type {given.sql}, which can't be read exactly. "
            "Convert it in the query."
        )
    # As text, some decimals would lack the zero before their point.
    form = "{0}" if DECIMAL.fullmatch(given.sql) else FORMS.get(scalar.kind, "{0}")
    return scalar, form.format(value)


def _as_json(name: str, given: DuckType, value: str, depth: int) -> str:
    """DuckDB's own JSON has other forms for times and bytes, and is not valid with a NaN in it."""
    member = f"dce_{depth}"

    def fields(of: str) -> str:
        pairs = (
            (
                literal(key),
                _as_json(name, inner, f"struct_extract({of}, {literal(key)})", depth + 1),
            )
            for key, inner in given.children
        )
        return f"json_object({', '.join(map(', '.join, pairs))})"

    if given.id in LISTS:
        each = _as_json(name, given.children[0][1], member, depth + 1)
        return f"to_json(list_transform({value}, lambda {member}: {each}))"
    if given.id == "map":
        return f"to_json(list_transform(map_entries({value}), lambda {member}: {fields(member)}))"
    if given.id == "struct":
        return f"case when {value} is not null then {fields(value)} end"
    column, plain = select(name, given, value)
    if column.kind in FLOATS:
        return JSON_FLOAT.format(value)
    if column.kind is Kind.BYTES:
        return f"to_json(to_base64({value}))"
    is_json = column.kind in (Kind.JSON, Kind.DECIMAL) and plain != value
    return f"cast({plain} as json)" if is_json else f"to_json({plain})"
