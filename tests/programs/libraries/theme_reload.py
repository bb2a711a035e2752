"""Recompile a site's theme when its files change, and switch between themes."""

import tempfile
import threading
import time
from pathlib import Path

from watchdog.events import FileSystemEventHandler
from watchdog.observers import Observer


class Themes(FileSystemEventHandler):
    def __init__(self):
        self.guard = threading.RLock()
        self.compiled = {}
        self.watch = None
        self.observer = None

    def on_modified(self, event):
        with self.guard:
            self.compiled.pop(event.src_path, None)

    def compile_folder(self, folder):
        for sheet in folder.glob("*.css"):
            self.compiled[str(sheet)] = sheet.read_text().strip()
            time.sleep(0.3)

    def activate(self, folder):
        with self.guard:
            if self.watch:
                Path(self.watch.path, "last-used").write_text(time.ctime())
            self.compile_folder(folder)
            if self.watch:
                self.observer.stop()
                self.observer.join()
            self.observer = Observer()
            self.watch = self.observer.schedule(self, str(folder))
            self.observer.start()


def expire_previews(previews):
    while True:
        time.sleep(2)
        previews.clear()


def main():
    threading.Thread(target=expire_previews, args=({},), daemon=True).start()
    themes = Themes()
    with tempfile.TemporaryDirectory() as root:
        for name in ("light", "dark"):
            folder = Path(root, name)
            folder.mkdir()
            for part in ("base", "forms", "print"):
                (folder / f"{part}.css").write_text("body { margin: 0 }")
            themes.activate(folder)
            print("active:", name, flush=True)


if __name__ == "__main__":
    main()
