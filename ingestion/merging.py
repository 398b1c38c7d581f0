"""Works out how the target differs from the stage, and then writes only those rows.

Throughout, `s` is the stage and `t` the target.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from connectors.sql.statements import Table, listed, matching, named
from connectors.sql.writing import IS_NEW, Merge, Search, Writer
from connectors.types import DAY_KINDS, Kind
from ingestion.schema import OWNER, Plan

# No collation or scale lets different values of these match.
SURELY_EQUAL = {Kind.INTEGER, Kind.UUID, *DAY_KINDS}


@dataclass
class Changes:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    lost: int = 0  # deleted rows that no changed version has replaced
    writes: list[Callable[[], None]] = field(default_factory=list)
    # What follows FROM, to select the rows of each count.
    places: dict[str, str] = field(default_factory=dict)

    def apply(self) -> None:
        for write in self.writes:
            write()


class Merger:
    def __init__(
        self, writer: Writer, plan: Plan, stage: Table, rows: int, audit: Mapping[str, str]
    ) -> None:
        self._writer, self._plan, self._rows = writer, plan, rows
        self._stage_table = stage
        self._stage, self._target = f"{stage.sql} s", f"{plan.table.sql} t"
        self._columns = list(plan.columns.values())
        self._stamps = {
            plan.audit[k].name: writer.value(plan.audit[k], v) for k, v in audit.items()
        }
        self._values = {each.name: named(each.name, "s") for each in self._columns} | self._stamps
        self._owner = plan.audit[OWNER].name
        self.own = f"{named(self._owner, 't')} = {self._stamps[self._owner]}"
        self.is_live = f"{named(plan.flag.name, 't')} is null" if plan.flag else "1 = 1"
        self._now = audit["dt_updated"]

    def count(self, condition: str) -> int:
        return self._writer.count(f"{self._target} where {condition}")

    def append(self) -> Changes:
        writes = [self._insertion(self._stage)]
        return Changes(self._rows, writes=writes, places={"inserted": self._stage})

    def replace(self, scope: str) -> Changes:
        """Removes the rows within `scope` and appends the stage, without comparing them."""
        deleted = self.count(scope)
        writes = [self._deletion(scope)] if deleted else []
        lost = max(deleted - self._rows, 0)
        return Changes(self._rows, 0, deleted, lost, [*writes, self._insertion(self._stage)])

    def by_key(self, scope: str | None, *, foresee: bool = True) -> Changes:
        """Updates and inserts by key, and removes the rows within `scope` that the stage lacks.

        Without `foresee`, the counts may be filled in only as the changes are applied.
        """
        writer, key, owner = self._writer, self._plan.key, self._owner
        if self._plan.is_new or not writer.has_rows(self._target):
            return self.append()
        rest = [column for column in self._columns if column.name not in key]
        tests = []
        unchanging = (*key, self._plan.audit["dt_created"].name)
        updates = {name: sql for name, sql in self._values.items() if name not in unchanging}
        if flag := self._plan.flag:
            tests.append(f"not {self.is_live}")
            updates[flag.name] = "null"
        # A shared row belongs to the load that would not bring it back if another removed it.
        if scope:
            updates[owner] = f"coalesce({named(owner, 't')}, {updates[owner]})"
        else:
            tests.append(f"{named(owner, 't')} <> {updates[owner]}")
        writer.before_joining(self._stage_table, self._rows, self._plan.table, key)
        search = Search(self._stage_table, self._plan.table, self._columns, key, rest, tests)
        if writer.counts_writes and not (scope or foresee):
            return self._directly(updates, writer.is_changed(search))
        changed = writer.changed_rows(search)
        inserted, updated = self._sums(changed, IS_NEW, f"1 - {IS_NEW}")
        changes = Changes(inserted, updated)
        for name, is_inserted in {"inserted": 1, "updated": 0}.items():
            changes.places[name] = f"{changed.sql} s where {IS_NEW} = {is_inserted}"
        # Counting is much cheaper than the second join that it usually spares.
        if scope and writer.count(self._target) != self._rows - inserted:
            gone = f"{scope} and not exists (select 1 from {self._stage} where {matching(key)})"
            gone += f" and {self.is_live}" if self._plan.flags_deletes else ""
            changes.deleted = changes.lost = self.count(gone)
            changes.places["deleted"] = f"{self._target} where {gone}"
            removal = self._flagging if self._plan.flags_deletes else self._deletion
            changes.writes += [removal(gone)] if changes.deleted else []
        if inserted or updated:
            parts = updates if updated else {}, self._values if inserted else {}
            changes.writes.append(
                partial(writer.merge, Merge(self._plan.table, changed, key, *parts))
            )
        return changes

    def _directly(self, updates: Mapping[str, str], is_changed: str) -> Changes:
        """Spares copying the changed rows, which in an increment are nearly all."""
        writer, table, key, changes = self._writer, self._plan.table, self._plan.key, Changes()

        def write() -> None:
            merge = Merge(table, self._stage_table, key, updates, {})
            changes.updated = writer.execute(f"{writer.updating(merge)} and ({is_changed})")
            if changes.updated < self._rows:
                known = f"select 1 from {self._target} where {matching(key)}"
                new = f"{self._stage} where not exists ({known})"
                changes.inserted = writer.execute(writer.insertion(table, self._values, new))

        changes.writes.append(write)
        return changes

    def by_content(self, scope: str, likely_key: Sequence[str] = ()) -> Changes:
        """Makes the rows within `scope` the stage's, as many times each as the stage has them.

        Not every engine can tell equal rows apart. So where the target has too many of a kind,
        all of those go, and the stage's come back.
        """
        writer = self._writer
        if self._plan.is_new or not writer.has_rows(f"{self._target} where {scope}"):
            return self.append()
        writer.before_joining(self._stage_table, self._rows, self._plan.table, ())
        if likely_key and (paired := self._by_pairs(scope, likely_key)):
            return paired
        if not writer.has_content(self._columns):
            return self.replace(scope)
        address = writer.row_address("s")
        digests = writer.scratch(
            f"select {address} as address, {writer.content(self._columns, 's')} as digest "
            f"from {self._stage}"
        )
        content = writer.content(self._columns, "t")
        uneven = writer.scratch(
            "select digest, sum(staged) as wanted, sum(1 - staged) as present "
            f"from (select digest, 1 as staged from {digests.sql} union all "
            f"select {content}, 0 from {self._target} where {scope}) sides "
            "group by digest having sum(staged) <> sum(1 - staged)"
        )
        inserted, deleted, renewed = self._sums(
            uneven,
            "case when wanted > present then wanted - present else 0 end",
            "case when wanted < present then present - wanted else 0 end",
            "case when wanted < present then wanted else 0 end",
        )
        changes = Changes(inserted, 0, deleted, lost=max(deleted - inserted, 0))
        if deleted:
            surplus = f"select digest from {uneven.sql} where wanted < present"
            gone = f"{scope} and {content} in ({surplus})"
            changes.places["deleted"] = f"{self._target} where {gone}"
            changes.writes.append(self._deletion(gone))
        if inserted or renewed:
            fresh = writer.scratch(
                "select address from (select d.address, u.wanted, u.present, "
                "row_number() over (partition by d.digest order by d.address) as place "
                f"from {digests.sql} d join {uneven.sql} u on u.digest = d.digest) ranked "
                "where wanted < present or place > present"
            )
            chosen = f"{self._stage} where {address} in (select address from {fresh.sql})"
            changes.places["inserted"] = chosen
            changes.writes.append(self._insertion(chosen))
        return changes

    def _by_pairs(self, scope: str, key: Sequence[str]) -> Changes | None:
        """The same in a third of the time, or None if `key` does not tell all rows apart."""
        writer, stage = self._writer, self._stage_table
        kinds = {column.kind for column in self._columns if column.name in key}
        if not (writer.joins_without_index and kinds <= SURELY_EQUAL):
            return None
        is_blank = " or ".join(f"{named(name)} is null" for name in key)
        if not writer.index_stage(stage, key) or writer.has_rows(f"{stage.sql} where {is_blank}"):
            return None
        search = Search(stage, self._plan.table, self._columns, key, self._columns, scope=scope)
        changed = writer.changed_rows(search)
        new, altered = self._sums(changed, IS_NEW, f"1 - {IS_NEW}")
        gone = f"not exists (select 1 from {self._stage} where {matching(key)})"
        surplus = self.count(scope) - (self._rows - new)
        if surplus and surplus != self.count(f"{scope} and {gone}"):
            return None  # the target has some key twice
        is_altered = f"({listed(key, 't')}) in (select {listed(key)} from {changed.sql})"
        removals = [
            f"{scope} and {test}" for test, n in [(is_altered, altered), (gone, surplus)] if n
        ]
        changes = Changes(new + altered, 0, altered + surplus, lost=max(surplus - new, 0))
        changes.places["inserted"] = f"{changed.sql} s"
        changes.places["deleted"] = f"{self._target} where {' or '.join(removals)}"
        changes.writes += map(self._deletion, removals)
        changes.writes += [self._insertion(f"{changed.sql} s")] if changes.inserted else []
        return changes

    def _sums(self, table: Table, *terms: str) -> list[int]:
        items = ", ".join(f"sum({term}) as n{place}" for place, term in enumerate(terms))
        return [int(n or 0) for n in self._writer.query(f"select {items} from {table.sql}")[0]]

    def _insertion(self, source: str) -> Callable[[], None]:
        return partial(self._writer.insert, self._plan.table, self._values, source)

    def _flagging(self, condition: str) -> Callable[[], None]:
        writer, plan = self._writer, self._plan
        assert plan.flag
        keys = writer.scratch(
            f"select {listed(plan.key, 't')}, 0 as {IS_NEW} from {self._target} where {condition}"
        )
        updates = {
            c.name: writer.value(c, self._now) for c in (plan.flag, plan.audit["dt_updated"])
        }
        return partial(writer.merge, Merge(plan.table, keys, plan.key, updates, {}))

    def _deletion(self, condition: str) -> Callable[[], None]:
        return partial(self._writer.delete, self._plan.table, condition)
