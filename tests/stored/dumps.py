"""Each kind of store as text, and back. Nothing here knows the layout, so it serves every version of it."""

import json
import sqlite3
import subprocess
import uuid
from contextlib import closing

import psycopg
import pymysql
from bson import json_util
from pymongo import MongoClient
from redis import Redis
from sqlalchemy import make_url

from tests.servers import mysql, postgresql
from tests.stores.databases import new_database


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


class SQLite:
    file = "sqlite.sql"

    def __init__(self, url):
        self.url, self.path = url, make_url(url).database

    def dump(self):
        with closing(sqlite3.connect(self.path)) as db:
            return "".join(f"{statement}\n" for statement in db.iterdump())

    def load(self, text):
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(text)


class PostgreSQL:
    file = "postgresql.sql"

    def __init__(self, url):
        self.url = str(new_database(url))

    def dump(self):
        """Without comments, psql's own commands, and settings that only some servers know."""
        lines = _output(postgresql.program("pg_dump"), "--inserts", "--no-owner", self.url).splitlines()
        return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ")))

    def load(self, text):
        with psycopg.connect(self.url) as connection:
            connection.execute(text)


class MySQL:
    file = "mysql.sql"

    def __init__(self, url):
        self.parts = new_database(url)
        self.url = str(self.parts)

    def dump(self):
        server = ["--no-defaults", "--host=127.0.0.1", f"--port={self.parts.port}", "--user=root"]
        options = ["--compact", "--skip-extended-insert", "--default-character-set=utf8mb4"]
        return _output(mysql.program("mariadb-dump"), *server, *options, self.parts.database)

    def load(self, text):
        server = self.parts.translate_connect_args(username="user")
        flag = pymysql.constants.CLIENT.MULTI_STATEMENTS
        with pymysql.connect(**server, client_flag=flag, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute(f"SET foreign_key_checks = 0; {text}")  # As in a dump that is not compact.
            while cursor.nextset():
                pass


class RedisKeys:
    """In database 1, which no other test uses."""

    file = "redis.json"

    def __init__(self, url):
        self.url = str(make_url(url).set(database="1"))
        with self._client() as client:
            client.flushdb()

    def _client(self):
        return Redis.from_url(self.url, decode_responses=True)

    def dump(self):
        """Without the keys that expire."""
        with self._client() as client:
            read = {
                "string": client.get,
                "hash": client.hgetall,
                "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
            }
            kinds = {key: client.type(key) for key in client.scan_iter() if client.ttl(key) == -1}
            keys = {key: {kind: read[kind](key)} for key, kind in kinds.items()}
        return json.dumps(keys, indent=1, sort_keys=True, ensure_ascii=False) + "\n"

    def load(self, text):
        with self._client() as client:
            write = {"string": client.set, "hash": lambda key, value: client.hset(key, mapping=value)}
            write["zset"] = client.zadd
            for key, entry in json.loads(text).items():
                ((kind, value),) = entry.items()
                write[kind](key, value)


class MongoDB:
    """The commands that make the database again, one on each line, in canonical Extended JSON."""

    file = "mongodb.jsonl"

    def __init__(self, url):
        self.url = str(make_url(url).set(database=f"db_{uuid.uuid4().hex}"))

    def dump(self):
        commands = []
        with MongoClient(self.url) as client:
            database = client.get_database()
            for name in sorted(database.list_collection_names()):
                commands.append({"create": name, **database[name].options()})
                commands.append({"createIndexes": name, "indexes": list(database[name].list_indexes())})
                commands += [{"insert": name, "documents": [document]} for document in database[name].find()]
        options = {"json_options": json_util.CANONICAL_JSON_OPTIONS, "ensure_ascii": False}
        return "".join(json_util.dumps(command, **options) + "\n" for command in commands)

    def load(self, text):
        with MongoClient(self.url) as client:
            for line in text.splitlines():
                assert "writeErrors" not in client.get_database().command(json_util.loads(line))


DATABASES = {"sqlite": SQLite, "redis": RedisKeys, "postgresql": PostgreSQL, "mysql": MySQL, "mongodb": MongoDB}
"""Each makes an empty database, on the server of the URL that it is given."""
