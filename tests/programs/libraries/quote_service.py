"""A gRPC service whose Quote method asks its own Rate method."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc


class Pricing:
    def __init__(self):
        self.rates = {b"EUR": b"1.08", b"GBP": b"1.27"}
        self.refreshed = 0
        self.server = grpc.server(ThreadPoolExecutor(2))
        methods = {
            "Quote": grpc.unary_unary_rpc_method_handler(self.quote),
            "Rate": grpc.unary_unary_rpc_method_handler(self.rate),
        }
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Pricing", methods)])
        port = self.server.add_insecure_port("127.0.0.1:0")
        self.server.start()
        self.channel = grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)])

    def rate(self, currency, context):
        return self.rates[currency]

    def quote(self, currency, context):
        time.sleep(0.5)  # The stock check.
        return b"100 at " + self.channel.unary_unary("/Pricing/Rate")(currency)

    def refresh_rates(self):
        while True:
            self.refreshed = time.time()
            time.sleep(2)


def collect_quotes(channel, currencies):
    calls = [channel.unary_unary("/Pricing/Quote").future(currency) for currency in currencies]
    return [call.result() for call in calls]


def main():
    pricing = Pricing()
    threading.Thread(target=pricing.refresh_rates, daemon=True).start()
    print(collect_quotes(pricing.channel, [b"EUR", b"GBP"]))
    pricing.server.stop(0)


if __name__ == "__main__":
    main()
