"""Ask a gRPC solver in another process for the best tour it can find in its time budget."""

import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def solve(request, context):
    stops, best = list(range(200)), 10**9
    deadline = time.monotonic() + float(request)
    while time.monotonic() < deadline:
        random.shuffle(stops)
        best = min(best, sum(abs(stops[n] - stops[n - 1]) for n in range(len(stops))))
    return str(best).encode()


def run_solver(control):
    server = grpc.server(ThreadPoolExecutor(1))
    methods = {"Solve": grpc.unary_unary_rpc_method_handler(solve)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Routes", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    control.send(port)
    control.recv()
    server.stop(1).wait()


def request_tour(port):
    with grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)]) as channel:
        return int(channel.unary_unary("/Routes/Solve")(b"14"))


def age_positions(positions):
    while True:
        time.sleep(2)
        positions.clear()


def main():
    ours, theirs = multiprocessing.Pipe()
    solver = multiprocessing.get_context("spawn").Process(target=run_solver, args=(theirs,))
    solver.start()
    threading.Thread(target=age_positions, args=({},), daemon=True).start()
    print("length", request_tour(ours.recv()))
    ours.send("stop")
    solver.join()


if __name__ == "__main__":
    main()
