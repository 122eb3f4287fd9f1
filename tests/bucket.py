"""Cloud Storage's JSON API on loopback, as far as gcsfs uses it: one bucket, with generations and preconditions."""

import itertools
import json
import os
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "bucket"


class Bucket(ThreadingHTTPServer):
    """`ahead` sets its clock forward. `before` sees each request's method and object, and may return a status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.turn, self.numbers = {}, {}, threading.RLock(), itertools.count(1)
        self.ahead, self.before = 0, lambda method, name: None

    def now(self):
        return datetime.now(UTC) + timedelta(seconds=self.ahead)

    def put(self, name, content, metadata=None):
        stamp = self.now().isoformat(timespec="milliseconds").replace("+00:00", "Z")
        resource = {"kind": "storage#object", "bucket": NAME, "name": name, "size": str(len(content))}
        resource |= {"generation": str(next(self.numbers)), "updated": stamp, "timeCreated": stamp}
        self.objects[name] = SimpleNamespace(content=content, resource=resource | {"metadata": metadata or {}})
        return self.objects[name].resource

    def contents(self, prefix=""):
        with self.turn:
            return {name: found.content for name, found in self.objects.items() if name.startswith(prefix)}

    def listing(self, query):
        prefix, delimiter, items, folders = query.get("prefix", ""), query.get("delimiter"), [], set()
        for name in sorted(self.contents(prefix)):
            if delimiter and delimiter in (rest := name.removeprefix(prefix)):
                folders.add(prefix + rest.partition(delimiter)[0] + delimiter)
            else:
                items.append(self.objects[name].resource)
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def meets(self, name, query):
        generation = self.objects[name].resource["generation"] if name in self.objects else "0"
        return query.get("ifGenerationMatch", generation) == generation

    def handle_error(self, *args):
        """A client that is killed leaves its connection broken."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def respond(self):
        address, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if len(body) < int(self.headers.get("Content-Length", 0)):
            return
        with self.server.turn:
            status, content, *headers = self.answer(address.path, dict(parse_qsl(address.query)), body)
        content = {"error": {"code": status, "message": "refused"}} if status >= 400 else content
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response_only(status)
        for header in (*headers, ("Date", format_datetime(self.server.now(), True)), ("Content-Length", len(content))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def answer(self, path, query, body):
        bucket = self.server
        if not (found := re.fullmatch(rf"(/\w+)?/storage/v1/b/{NAME}(/o)?/?(.*)", path)):
            return 404, b""
        if found[1] == "/upload":
            return self.upload(query, body)
        if status := bucket.before(self.command, name := unquote(found[3])):
            return status, b""
        if not name:
            return 200, bucket.listing(query) if found[2] else {"kind": "storage#bucket", "name": NAME}
        if name not in bucket.objects:
            return 404, b""
        if not bucket.meets(name, query):
            return 412, b""
        if self.command == "DELETE":
            del bucket.objects[name]
            return 204, b""
        if query.get("alt") != "media":
            return 200, bucket.objects[name].resource
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        return 200, bucket.objects[name].content[int(first) : int(last) + 1 if last else None]

    def upload(self, query, body):
        bucket = self.server
        if "upload_id" in query:
            resource, query, parts = bucket.uploads[query["upload_id"]]
            parts.append(body)
            body = b"".join(parts)
            if self.headers["Content-Range"].endswith("/*"):
                return 308, b"", ("Range", f"bytes=0-{len(body) - 1}")
        elif query["uploadType"] == "resumable":
            bucket.uploads[number := str(next(bucket.numbers))] = json.loads(body), query, []
            return 200, b"", ("Location", f"{bucket.url}/upload/storage/v1/b/{NAME}/o?upload_id={number}")
        else:
            boundary = b"\n--" + re.search(r'boundary="(.*)"', self.headers["Content-Type"])[1].encode()
            description, body = (part.partition(b"\n\n")[2] for part in (b"\n" + body).split(boundary)[1:3])
            resource = json.loads(description)
        if status := bucket.before("POST", resource["name"]):
            return status, b""
        if not bucket.meets(resource["name"], query):
            return 412, b""
        return 200, bucket.put(resource["name"], body, resource.get("metadata"))


@contextmanager
def serving():
    """A bucket that this process and its children reach through gcsfs, with no credentials and no other host."""
    import fsspec
    from etils.epath.backend import fsspec_backend

    with Bucket() as bucket:
        options = {"token": "anon", "endpoint_url": bucket.url, "skip_instance_cache": True}
        variables = {
            "FSSPEC_GCS": json.dumps(options),
            "STORAGE_EMULATOR_HOST": bucket.url,
            "EPATH_USE_TF": "false",
            "GCSFS_NO_TELEMETRY": "1",
            # Otherwise gcsfs asks another service, over gRPC, what kind of bucket this is.
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
        with mock.patch.dict(os.environ, variables), mock.patch.dict(fsspec.config.conf, gcs=options):
            import gcsfs

            assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem, "gcsfs was imported before its switches were set"
            fsspec_backend._get_filesystem.cache_clear()
            threading.Thread(target=bucket.serve_forever, args=(0.01,)).start()
            try:
                yield bucket
            finally:
                bucket.shutdown()
                fsspec_backend._get_filesystem.cache_clear()
