"""Runs one query 20 times for each request, and two others once."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg2


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        with database.cursor() as cursor:
            cursor.execute("SET application_name = hunter2")
            cursor.execute("SELECT /* hunter2 */ count(*) FROM pg_am")
            for number in range(20):
                cursor.execute(
                    "SELECT typname FROM pg_type WHERE oid = %s", [number])
        self.send_response(204)
        self.end_headers()


database = psycopg2.connect(
    host=sys.argv[2], port=5432, user="shop", dbname="postgres")
database.autocommit = True
HTTPServer.request_queue_size = 1024
HTTPServer(("127.0.0.1", int(sys.argv[1])), Page).serve_forever()
