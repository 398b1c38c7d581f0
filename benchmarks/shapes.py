"""Tables unlike `orders`, which nothing was tuned to. Each is keyed by `id`."""

# Each column of the wide table takes the next of these in turn.
WIDE_VALUES = (
    "(n * {0} % 100000)::int",
    "'word ' || (n + {0}) % 977",
    "(n * {0} % 1000000 / 100.0)::numeric(12, 2)",
    "case when (n + {0}) % 4 > 0 then date '2021-01-01' + (n + {0})::int % 2000 end",
    "(n + {0}) % 3 = 0",
    "((n + {0}) % 1000 / 7.0)::float8",
    "timestamptz '2025-01-01 00:00Z' + (n + {0}) * interval '1.5 seconds'",
)
WIDE = ", ".join(f"{WIDE_VALUES[n % len(WIDE_VALUES)].format(n)} as c{n}" for n in range(1, 200))
DOCUMENT = """jsonb_build_object(
    'customer', jsonb_build_object('id', n % 5000, 'name', 'Café "' || md5(n::text) || '"'),
    'total', n / 100.0, 'gift', n % 3 = 0, 'note', null,
    'lines', (select jsonb_agg(jsonb_build_object('sku', n + k, 'count', k))
              from generate_series(1, 5) k))"""


def _prose(lines):
    """Lines of 50 bytes that all differ, with what each format must escape."""
    line = """format(E'Café "%s" <b> & à\\n', md5(n || '.' || k))"""
    return f"(select string_agg({line}, '') from generate_series(1, {lines}) k)"


HUGE = f"{_prose(20_000)} as body"


def _table(name, rows, columns):
    return f"""
        create table {name} as select n as id, {columns} from generate_series(1::bigint, {rows}) n;
        alter table {name} add primary key (id);
        analyze {name}"""


def huge_values(name, rows):
    return _table(name, rows, HUGE)


# A shape's name is its table's. All but the last hold 70 to 110 MB as text.
SHAPES = {
    name: _table(name, rows, columns)
    for name, (rows, columns) in {
        "wide": (50_000, WIDE),
        "long_text": (10_000, f"{_prose(200)} as body"),
        "huge_values": (100, HUGE),
        "documents": (200_000, f"{DOCUMENT} as body, array[n, n + 1, n + 2] as tags"),
        "ten_rows": (10, "md5(n::text) as name, (n / 7.0)::numeric(12, 2) as amount"),
    }.items()
}
