"""Tariff tables for shipping_quote.py, worked out once at import."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def zone_table(zone):
    return [round(3 + zone * kilos**0.8, 2) for kilos in range(30)]


def build_tables():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("fork")) as pool:
        return list(pool.map(zone_table, range(4)))


TABLES = build_tables()
