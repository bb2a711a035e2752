"""Upload a report to a rate-limited service, backing off between attempts."""

import logging
import threading
import time

import httpx
from flask import Flask
from tenacity import retry, stop_after_attempt, wait_exponential
from werkzeug.serving import make_server

app = Flask(__name__)
window_opens = time.monotonic() + 11


@app.post("/reports")
def receive_report():
    return ("stored", 201) if time.monotonic() > window_opens else ("slow down", 429)


class Uploader:
    def __init__(self, port):
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)

    @retry(wait=wait_exponential(multiplier=2), stop=stop_after_attempt(5))
    def upload(self, report):
        return self.client.post("/reports", json=report).raise_for_status().text


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(Uploader(server.server_port).upload({"week": 12}))


if __name__ == "__main__":
    main()
