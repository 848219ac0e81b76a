"""Bringing the stored rows in line with the input, reading only what is new or changed."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from py4j.protocol import Py4JJavaError

from recsys_spark.errors import InputError
from recsys_spark.inputs.contents import AN_EXPORT, digest_of, digests_of, is_export
from recsys_spark.inputs.events import read_events
from recsys_spark.inputs.formats.registry import refuse_unused_format
from recsys_spark.inputs.profile import Profile, profile_of
from recsys_spark.inputs.settings import InputSettings, TextFormat
from recsys_spark.inputs.sources import Listing, Source, list_input
from recsys_spark.inputs.text_files import for_each, is_compressed
from recsys_spark.settings.sections import Settings
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage.files import file_system
from recsys_spark.warehouse.batches import settle_feedback, settle_id_types, store_events
from recsys_spark.warehouse.changes import Departure, may_be_repeated, settle
from recsys_spark.warehouse.ledger import Content, Seen, path_key
from recsys_spark.warehouse.migration import migrate
from recsys_spark.warehouse.nights import record_arrival
from recsys_spark.warehouse.records import FileNote
from recsys_spark.warehouse.revision import Revision, revise
from recsys_spark.warehouse.store import Warehouse

_DO_NOT_CHANGE_ROWS = {"max_malformed_share", "on_change", "optional", "real_ids"}


@dataclass
class Ingested:
    notes: list[str] = field(default_factory=list)
    files: list[FileNote] = field(default_factory=list)


@dataclass(frozen=True)
class _Unit:
    """What is read as one content: a file, a table, or all the files under a query."""

    path: str
    key: str
    digest: str
    sources: Sequence[Source]
    files: dict[str, str]


def ingest(workspace: Workspace, warehouse: Warehouse, listing: Listing, settings: Settings) -> Ingested:
    migrate(workspace.spark, warehouse)
    return revise(workspace.spark, warehouse, lambda revision: _Ingest(workspace, revision, listing, settings).run())


def _reading(settings: InputSettings) -> str:
    text = settings.model_dump_json(exclude=_DO_NOT_CHANGE_ROWS, exclude_defaults=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class _Ingest:
    def __init__(self, workspace: Workspace, revision: Revision, listing: Listing, settings: Settings) -> None:
        self.workspace = workspace
        self.revision, self.ledger, self.settings = revision, revision.ledger, settings
        self.listing = Listing(listing.path, list(listing.sources), dict(listing.passed_over))
        self.reading, self.result = _reading(settings.input), Ingested()
        self.before = {key: seen.model_copy() for key, seen in self.ledger.seen.items()}

    def run(self) -> Ingested:
        revision, ledger = self.revision, self.ledger
        units = self._units(self._look_at_files())
        earlier = self._take_out_those_to_read_again(units)
        unread = list({unit.digest: unit for unit in units if unit.digest not in ledger.contents}.values())
        stored = self._read(unread, {one for content in earlier for one in content.files.values()})
        revision.drop([content.number for content in earlier], revision.batches)
        # Under a query, new files come in one content with old ones.
        again = {one for content in earlier for one in content.files.values()}
        arrived = [ledger.contents[unit.digest].number for unit in unread if not again >= set(unit.files.values())]
        if len(arrived) < len(unread):
            stored = profile_of(revision.rows_of(arrived)) if revision.holding(arrived) else Profile()

        changes, added = settle(revision, self._departures(units, stored), arrived)
        rows = revision.rows()
        usable = [batch for batch in revision.batches if ledger.profiles[batch.path].whole.kept]
        ledger.memory.id_types = settle_id_types(usable, self.settings.input, ledger.memory.id_types)
        ledger.memory = settle_feedback(rows.profile, added or stored, self.settings, ledger.memory)
        if not rows.profile.whole.kept or any(
            batch.user_type != ledger.memory.id_types["user"] or batch.item_type != ledger.memory.id_types["item"]
            for batch in usable
        ):
            revision.rows().log(self.settings.input)  # Stops before anything is committed.
        record_arrival(
            ledger,
            arrived,
            added or stored,
            is_correction=len(changes) >= len(arrived) and any(note.removed for note in changes),
        )
        revision.compact()
        revision.commit()
        return self._report(units, changes, earlier)

    def _look_at_files(self) -> dict[Source, str]:
        """The digest of each source. Files are opened only if their size or time has changed."""
        ledger, listing, base = self.ledger, self.listing, self.revision.base

        known = {}
        for source in listing.sources:
            seen = ledger.seen.get(path_key(source.path, base))
            if not source.is_table and seen and (seen.size, seen.modified_ns) == (source.size, source.modified_ns):
                known[source] = seen.digest
        if ledger.has_packed_digests:
            packed = [source for source in listing.sources if source not in known and is_compressed(source.path)]
            stored = ledger.contents.keys() | ledger.withdrawn.keys()
            known |= {
                source: one for source, one in digests_of(self.workspace, packed, unpack=False).items() if one in stored
            }
        unknown = [source for source in listing.sources if source not in known]
        exports = {source for source, found in zip(unknown, for_each(is_export, unknown), strict=True) if found}
        known |= digests_of(self.workspace, [source for source in unknown if source not in exports])
        digests = {source: known[source] for source in listing.sources if source in known}
        listing.passed_over |= {source.path: AN_EXPORT for source in unknown if source in exports}
        listing.sources = list(digests)
        listing.require_data()
        refuse_unused_format(listing.sources, self.settings.input, "input")

        keys = {source: path_key(source.path, base) for source in digests}
        for source, key in keys.items():
            is_hidden = (
                self.before[key].path is None if key in self.before else self.revision.erased.is_named_in(source.path)
            )
            ledger.seen[key] = Seen(
                path=None if is_hidden else source.path,
                size=source.size,
                modified_ns=source.modified_ns,
                digest=digests[source],
            )
        if any(self.before.get(key) != ledger.seen[key] for key in keys.values()):
            listed = set(keys.values())
            unlisted = [seen for key, seen in ledger.seen.items() if key not in listed and not seen.is_gone]
            for seen, exists in zip(unlisted, for_each(_exists, unlisted), strict=True):
                seen.is_gone = not exists
        return digests

    def _units(self, digests: dict[Source, str]) -> list[_Unit]:
        base, settings = self.revision.base, self.settings.input
        wanted = {source: one for source, one in digests.items() if one not in self.ledger.withdrawn}
        if not settings.select:
            keys = {source: path_key(source.path, base) for source in wanted}
            return [
                _Unit(source.path, keys[source], one, [source], {keys[source]: one}) for source, one in wanted.items()
            ]
        distinct = {one: source for source, one in wanted.items()}
        joined = [source for path in settings.tables.values() for source in list_input(path, TextFormat()).sources]
        whole = digest_of(" ".join([*sorted(distinct), *map(digests_of(self.workspace, joined).__getitem__, joined)]))
        files = {path_key(source.path, base): one for source, one in wanted.items()}
        return (
            [_Unit(self.listing.path, path_key(self.listing.path, base), whole, list(distinct.values()), files)]
            if wanted
            else []
        )

    def _take_out_those_to_read_again(self, units: Sequence[_Unit]) -> list[Content]:
        """The contents that were read with other settings, and whose files are all still there."""
        present, contents = {one for unit in units for one in unit.files.values()}, self.ledger.contents
        outdated = [
            key
            for key, content in contents.items()
            if content.reading != self.reading and content.files and present >= set(content.files.values())
        ]
        return [contents.pop(key) for key in outdated]

    def _read(self, units: Sequence[_Unit], accepted_digests: set[str]) -> Profile:
        revision, ledger, settings = self.revision, self.ledger, self.settings.input
        sources, paths, accepted = [], {}, set()
        for unit in units:
            own = [replace(source, number=ledger.new_number()) for source in unit.sources]
            ledger.contents[unit.digest] = Content(
                number=own[0].number, origin=unit.key, reading=self.reading, files=unit.files
            )
            sources += own
            paths[own[0].number] = unit.path
            accepted |= {source.number for source in own if accepted_digests & set(unit.files.values())}
        if not sources:
            self.result.notes.append(f"0 of {len(self.listing.sources):,} files were new or changed, with 0 rows")
            return Profile()
        events = read_events(
            revision.spark, revision.new_temp, sources, settings, ledger.memory, accepted, self.workspace
        )
        root, folder, is_first = revision.warehouse.root, revision.new_folder("batches"), not ledger.memory.columns
        screen = revision.erased.blank if revision.erased.table else None
        batch, profile = store_events(self.workspace, events, paths, settings, root, folder, is_first, screen)
        is_all = len(
            {self.ledger.seen[path_key(one.path, revision.base)].digest for one in self.listing.sources}
        ) == len(sources)
        if not batch.rows and is_all and not any(unit.key in self.before for unit in units):
            raise InputError(
                f"{sources[0].path} has no rows." if len(sources) == 1 else "The input files have no rows."
            )
        revision.add(batch, profile, revision.batches)
        ledger.memory = events.memory
        read = f"{len(sources):,} of {len(self.listing.sources):,} files were new or changed, with {batch.rows:,} rows"
        self.result.notes += [read, *events.notes]
        return profile

    def _departures(self, units: Sequence[_Unit], arrived: Profile) -> list[Departure]:
        """The contents that were overwritten, and those that have gone and that the new rows could repeat."""
        ledger, tallies = self.ledger, self.revision.rows().profile.sources
        listed = {unit.digest for unit in units}
        live = listed | {seen.digest for seen in ledger.seen.values() if not seen.is_gone}
        overwritten = {
            seen.digest: key
            for key, seen in self.before.items()
            if seen.digest != ledger.seen[key].digest and not seen.is_gone
        }
        by_key, departures = {unit.key: unit for unit in units}, []
        paths = {path_key(source.path, self.revision.base): source.path for source in self.listing.sources}
        for one, content in ledger.contents.items():
            if one in live:
                content.status = "current"
                continue
            is_of_query = content.status == "current" and one not in content.files.values()
            key = content.origin if is_of_query and content.origin in by_key else overwritten.get(one)
            if key:
                unit = by_key.get(key)
                successor = ledger.contents[unit.digest].number if unit else None
                on_change = self._on_change(content, unit) if is_of_query and unit else self.settings.input.on_change
                departures.append(
                    Departure(one, content, unit.path if unit else paths[key], True, successor, on_change)
                )
                continue
            if may_be_repeated(content, tallies.get(content.number), arrived):
                path = (content.origin in ledger.seen and ledger.seen[content.origin].path) or "An earlier input"
                departures.append(
                    Departure(one, content.model_copy(), path, False, None, self.settings.input.on_change)
                )
            content.status = "gone" if content.status == "current" else content.status
        return departures

    def _on_change(self, content: Content, unit: _Unit) -> str:
        """A query's rows cannot be traced to their files, but the files can show why some rows are missing."""
        lost = [key for key, one in content.files.items() if one not in unit.files.values()]
        withdrawn = [key for key in lost if content.files[key] in self.ledger.withdrawn]
        changed = [key for key in lost if key in unit.files and key not in withdrawn]
        if self.settings.input.on_change != "auto":
            return self.settings.input.on_change
        for key in changed:
            if 2 * self.ledger.seen[key].size < self.before[key].size and len(content.files) > 1:
                raise InputError(
                    f"{self.ledger.seen[key].path or 'An input file'} has lost over half its size. Nothing was "
                    "changed. "
                    'If this is an accident, restore it. Otherwise set input.on_change to "keep" or "replace".'
                )
        if lost and len(withdrawn) == len(lost):
            return "replace"
        return "keep" if lost and not (changed or withdrawn) else "auto"

    def _report(self, units: Sequence[_Unit], changes: list[FileNote], earlier: Sequence[Content]) -> Ingested:
        ledger, base, tallies = self.ledger, self.revision.base, self.revision.rows().profile.sources
        empty = {unit.digest for unit in units if ledger.contents[unit.digest].number not in tallies}
        skipped, known = dict(self.listing.passed_over), set()
        for source in self.listing.sources:
            one = ledger.seen[path_key(source.path, base)].digest
            if (
                why := "withdrawn"
                if one in ledger.withdrawn
                else "empty"
                if one in empty
                else one in known and "a copy of another"
            ):
                skipped[source.path] = why
            known.add(one)
        counted = {
            "files skipped as copies of another": list(skipped.values()).count("a copy of another"),
            "files read again with the new input settings, and their old rows replaced": sum(
                len(one.files) for one in earlier
            ),
            "files read with earlier input settings, and kept as they are": sum(
                one.reading != self.reading for one in ledger.contents.values()
            ),
        }
        self.result.notes += [f"{what}: {count:,}" for what, count in counted.items() if count]
        self.result.files = [
            *changes,
            *(FileNote(path=path, outcome=f"passed over as {why}") for path, why in skipped.items()),
        ]
        for note in self.result.files:
            note.path = self.revision.erased.redact(note.path)
        return self.result


def _exists(seen: Seen) -> bool:
    """A path that is not kept, or is in a store that this night cannot reach, is taken to have gone."""
    if seen.path is None or seen.path.startswith("table:"):
        return seen.path is not None
    try:
        return file_system(seen.path).exists(seen.path)
    except (OSError, Py4JJavaError):
        return False
