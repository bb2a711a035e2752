"""A Flask site that builds its printable report from its own JSON endpoint."""

import logging
import threading
import time

import httpx
from flask import Flask, request
from werkzeug.serving import make_server

app = Flask(__name__)
visits = {}


@app.get("/figures")
def figures():
    return {"revenue": 1200, "costs": 900}


@app.get("/report")
def printable_report():
    numbers = httpx.get(request.host_url + "figures", timeout=None, trust_env=False).json()
    return f"<h1>Profit: {numbers['revenue'] - numbers['costs']}</h1>"


def forget_visits():
    while True:
        time.sleep(3)
        visits.clear()


def download(port, page):
    return httpx.get(f"http://127.0.0.1:{port}/{page}", timeout=None, trust_env=False).text


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=forget_visits, daemon=True).start()
    for page in ("figures", "report"):
        print(download(server.server_port, page).strip(), flush=True)


if __name__ == "__main__":
    main()
