"""Writes SQL that can name only given tables and their columns. Usage: sql.py [HOST:PORT]"""

import json
import sqlite3
import sys

from lockstep_client import Client

TABLES = {"books": ["title", "year", "price"], "shops": ["name", "city"]}


def grammar_of(tables: dict[str, list[str]]) -> str:
    rules = ['start: "SELECT " (' + " | ".join(f"query{i}" for i in range(len(tables))) + ') ";"']
    for i, (table, columns) in enumerate(tables.items()):
        source = json.dumps(f" FROM {table}")
        rules += [
            f'query{i}: ("*" | column{i} (", " column{i})~0..3) {source} (" WHERE " test{i})?',
            f'test{i}: column{i} (" = " | " < " | " > ") VALUE',
            f"column{i}: " + " | ".join(map(json.dumps, columns)),
        ]
    return "\n".join([*rules, "VALUE: /[0-9]{1,6}/ | /'[A-Za-z ]{1,20}'/"])


SCHEMA = "".join(
    f"CREATE TABLE {name} ({', '.join(columns)});\n" for name, columns in TABLES.items()
)

with Client(*sys.argv[1:]) as client:
    question = f"{SCHEMA}\nWrite SQL for the titles of the books from after 1990."
    reply = client.generate(question, lark=grammar_of(TABLES), max_tokens=80)
if reply.finish_reason != "stop":
    sys.exit(f"The budget ran out, so the query is not complete: {reply.text}")

database = sqlite3.connect(":memory:")
database.executescript(f"{SCHEMA} INSERT INTO books VALUES ('Emma', 1815, 9), ('Holes', 1998, 7);")
print(reply.text, database.execute(reply.text).fetchall(), sep="\n")
