"""Changing a record and inserting a row as one step, without a transaction.

Every write gives a record a `stamp` that is never used again, and is conditional on the stamp before it. A change
with a row takes four writes:

1. Hold: insert the row in the state `held`, which no query shows. It takes its key, and carries the whole change.
2. Move: write the record, which now names the row in `run`. This decides the change.
3. Release: give the row its real state.
4. Clear `run`. Until then, whoever reads or changes the record releases the row first.

No node waits for the node that began a change, or guesses whether it is alive. Any node that meets a held row takes
steps 2 to 4 for it. A held row is deleted only after step 2 has failed, when that step can never succeed for anyone.

Step 2 never creates a record, because "the record is absent" could become true a second time, after a deletion. A blank
record stands in for an absent record. It has a stamp, no version and an empty `run`, and may be deleted at any time.
"""

from collections.abc import Sequence

from bson import ObjectId
from pymongo import InsertOne, WriteConcern

from fastapi_cron.stores.base import MAX_BATCH, Change, Record, Row, Verdict
from fastapi_cron.stores.mongodb.driver import Document, Write, among, select, update_if, write_each
from fastapi_cron.stores.mongodb.schema import ID_ONLY, Space

HELD = "held"


class Swaps:
    """Writes one namespace's records, and completes the changes that any node has left half done."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._runs = space.runs
        self._records = space.records
        # For clean-up writes, which are simply made again if a crash loses them.
        self._unsynced = space.records.with_options(write_concern=WriteConcern(w=1, j=False))

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        """See `Connection.swap`."""
        verdicts: dict[str, Verdict] = {}
        refused: dict[str, ObjectId] = {}
        while pending := [change for change in changes if change.record.name not in verdicts]:
            condition = self._space.ids(change.record.name for change in pending)
            found = await select(self._records, condition, "_id_", projection=["version", "stamp", "run"])
            await self.finish(found)
            stored = {self._space.id_of(document): document for document in found}
            stamps = {name: document["stamp"] for name, document in stored.items()}
            fresh = []
            for change in pending:
                name = change.record.name
                if stored.get(name, {}).get("version", "") not in (change.expected, change.record.version):
                    verdicts[name] = "stale"
                elif name in refused and refused[name] == stamps.get(name):
                    # Only now is it certain that the key's holder is not the run of a node that won this very swap.
                    verdicts[name] = "taken"
                else:
                    fresh.append(change)
            applied, taken = await self._try(fresh, stamps)
            verdicts |= dict.fromkeys(applied, "applied")
            refused = {name: stamps[name] for name in taken}
        return [verdicts[change.record.name] for change in changes]

    async def holders(self, rows: Sequence[Row]) -> dict[str, str]:
        """Map each refused row's id to itself if the row is stored, or else to the id of the row that has its key."""
        same = await self._conflicting(self._space.ids(row.id for row in rows), "_id_") if rows else {}
        return await self.key_holders([row for row in rows if row.id not in same]) | {
            run_id: run_id for run_id, document in same.items() if document["state"] != HELD
        }

    async def key_holders(self, rows: Sequence[Row]) -> dict[str, str]:
        """Map each row's id to the id that holds its key. A row is left out if its key may be free by now."""
        if not (keys := {row.key for row in rows if row.key}):
            return {}
        found = await self._conflicting({"space": self._space.name, "key": {"$gt": "", **among(keys)}}, "key")
        holders = {document["key"]: run_id for run_id, document in found.items() if document["state"] != HELD}
        return {row.id: holders[row.key] for row in rows if row.key in holders}

    async def sweep(self) -> None:
        """Complete whatever any node has left half done."""
        space = {"space": self._space.name}
        await self._adopt(
            await select(self._runs, {**space, "state": HELD}, "state", projection=["hold"], limit=MAX_BATCH)
        )
        unfinished = {**space, "run": {"$exists": True}}
        found = await select(
            self._records, unfinished, "unfinished", projection=["version", "stamp", "run"], limit=MAX_BATCH
        )
        await self.finish(found)
        await self._delete_blanks([record for record in found if not record["run"]])

    async def finish(self, records: Sequence[Document]) -> None:
        """Take steps 3 and 4 for each record that names a row."""
        if not (naming := [record for record in records if record.get("run")]):
            return
        held = {"_id": among(each["run"] for each in naming), "hold.stamp": among(each["stamp"] for each in naming)}
        await self._runs.update_many(held, [{"$set": {"state": "$hold.state"}}, {"$unset": "hold"}], hint="_id_")
        if kept := [record for record in naming if record["version"]]:
            await self._unsynced.update_many(_unchanged(kept), {"$unset": {"run": ""}}, hint="_id_")
        await self._delete_blanks(naming)

    async def _try(self, changes: Sequence[Change], stamps: dict[str, ObjectId]) -> tuple[list[str], list[str]]:
        """Try the changes once. Returns the names that were changed, and those whose row's key is in use."""
        plain = [record for _, record, row in changes if not row]
        paired = {record.name: (record, row) for _, record, row in changes if row}
        blanks = {name: self._next_document(Record(name, "")) for name in paired if name not in stamps}
        made = await write_each(self._records, [InsertOne(blank) for blank in blanks.values()])
        stamps |= {name: blank["stamp"] for (name, blank), done in zip(blanks.items(), made, strict=True) if done}

        holds = {name: self._hold(*pair, stamps[name]) for name, pair in paired.items() if name in stamps}
        inserted = await write_each(self._runs, [InsertOne(hold) for hold in holds.values()])
        blocked = {name: paired[name][1] for name, done in zip(holds, inserted, strict=True) if not done}
        holds = {name: hold for name, hold in holds.items() if name not in blocked}
        moved = await self._complete(list(holds.values()))
        applied = [name for name, done in zip(holds, moved, strict=True) if done]
        # Another node may have completed one of these, and then changed its record again.
        if lost := {hold["_id"]: name for (name, hold), done in zip(holds.items(), moved, strict=True) if not done}:
            released = await select(
                self._runs, {"_id": among(lost), "state": {"$ne": HELD}}, "_id_", projection=ID_ONLY
            )
            applied += [lost[document["_id"]] for document in released]

        holders = await self.holders(list(blocked.values()))
        plain += [paired[name][0] for name, row in blocked.items() if holders.get(row.id) == row.id]
        taken = [name for name, row in blocked.items() if holders.get(row.id, row.id) != row.id]
        return applied + await self._write(plain, stamps), taken

    async def _write(self, records: Sequence[Record], stamps: dict[str, ObjectId]) -> list[str]:
        """Change records that come with no row, and return the names of those that were changed."""
        documents = [self._next_document(record) for record in records]
        writes = [
            _replace(document, stamps[record.name]) if record.name in stamps else InsertOne(document)
            for record, document in zip(records, documents, strict=True)
        ]
        written = await write_each(self._records, writes)
        await self._delete_blanks(documents)
        return [record.name for record, done in zip(records, written, strict=True) if done]

    async def _conflicting(self, condition: Document, index: str) -> dict[str, Document]:
        """The matching rows by id. Those that were held have been released or deleted by the time this returns."""
        found = await select(self._runs, condition, index, projection=["key", "state", "hold"])
        await self._adopt([document for document in found if "hold" in document])
        return {self._space.id_of(document): document for document in found}

    async def _adopt(self, holds: Sequence[Document]) -> None:
        # A row can be read before it is durable. This write is confirmed only once the row is durable, so that no
        # record can name a row that a restart or a failover has rolled back.
        touches = [
            update_if({"_id": each["_id"], "hold.stamp": each["hold"]["stamp"]}, {"$set": {"hold.adopted": True}})
            for each in holds
        ]
        kept = await write_each(self._runs, touches)
        await self._complete([hold for hold, there in zip(holds, kept, strict=True) if there])

    async def _complete(self, rows: Sequence[Document]) -> list[bool]:
        """Take steps 2 to 4 for held rows. Returns whether each change succeeded. The other rows are deleted."""
        holds = [row["hold"] for row in rows]
        moved = await write_each(self._records, [_replace(hold["record"], hold["over"]) for hold in holds])
        await self.finish([hold["record"] for hold, done in zip(holds, moved, strict=True) if done])
        if lost := [row for row, done in zip(rows, moved, strict=True) if not done]:
            stamps = among(row["hold"]["stamp"] for row in lost)
            await self._runs.delete_many({"_id": among(row["_id"] for row in lost), "hold.stamp": stamps}, hint="_id_")
        return moved

    async def _delete_blanks(self, records: Sequence[Document]) -> None:
        if blanks := [record for record in records if not record["version"]]:
            await self._unsynced.delete_many(_unchanged(blanks), hint="_id_")

    def _next_document(self, record: Record) -> Document:
        """The document that stores `record`, with a new stamp."""
        document = (
            self._space.dump(record) if record.version else {**self._space.dump(Record(record.name, "")), "run": ""}
        )
        return {**document, "stamp": ObjectId()}

    def _hold(self, record: Record, row: Row, over: ObjectId) -> Document:
        document = self._space.dump(row)
        after = {**self._next_document(record), "run": document["_id"]}
        hold = {"stamp": after["stamp"], "over": over, "state": row.state, "record": after}
        return {**document, "state": HELD, "hold": hold}


def _replace(record: Document, over: ObjectId) -> Write:
    """Write a record if it has the stamp `over`, or has been given this very document by another node."""
    update: Document = {"$set": {field: value for field, value in record.items() if field != "_id"}}
    if "run" not in record:
        update["$unset"] = {"run": ""}
    return update_if({"_id": record["_id"], "stamp": among([over, record["stamp"]])}, update)


def _unchanged(records: Sequence[Document]) -> Document:
    return {"_id": among(record["_id"] for record in records), "stamp": among(record["stamp"] for record in records)}
