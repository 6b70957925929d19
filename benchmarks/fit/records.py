"""Tools' results that list many records, of which a probe asks for one by its id. Made from a model-written table."""

import json
import random
from collections.abc import Iterator
from typing import Any

# What the user asked, the tool, the field that names a record, the ids' prefix, and the other fields.
_LISTS = """
Show me last month's invoices|list_invoices|invoice|INV-|amount due_day reference cost_center
Which trains run on Friday?|find_trains|train|IC|platform fare seats_left carriage
List the open support tickets|search_tickets|ticket|T-|priority queue age_days assignee_code
What do we have in the warehouse?|stock_levels|sku|WH|shelf quantity batch reorder_point
Are all our servers healthy?|list_hosts|host|web|port memory_mb uptime_hours rack
Pull up the rooms for the conference|list_rooms|room|R|floor capacity rate extension
"""
_QUESTIONS = (
    "What was the {field} of {id}?",
    "{id} {field}",
    "which {field} did {id} have",
    "remind me of {id}'s {field}",
)


def people() -> Iterator[dict[str, Any]]:
    """In the shape of the files in benchmarks/data."""
    lists = [line.split("|") for line in _LISTS.strip().splitlines()]
    for person in range(4):
        lot, threads, probes = random.Random(person), [], []
        for day, (request, tool, name, prefix, fields) in enumerate(lot.sample(lists, 3), 1):
            numbers = iter(lot.sample(range(100, 10_000), 300))
            records = [
                {name: f"{prefix}{next(numbers)}", **{field: next(numbers) for field in fields.split()}}
                for _ in range(lot.choice([8, 25, 50]))
            ]
            call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
            messages = [
                {"role": "user", "content": request},
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "1", "content": json.dumps({"results": records})},
                {"role": "assistant", "content": f"There are {len(records)}."},
            ]
            threads.append({"id": tool, "messages": [each | {"at": f"2025-03-0{day}T10:00:00"} for each in messages]})
            for record in lot.sample(records, 3):
                field = lot.choice(fields.split())
                message = lot.choice(_QUESTIONS).format(field=field.replace("_", " "), id=record[name])
                probes.append(
                    {"kind": "record", "before": [], "message": message, "quotes": [f"{field} {record[field]}"]}
                )
        yield {"name": f"clerk-{person}", "threads": threads, "probes": probes}
