"""A Ray cluster of two nodes with one CPU each. Prints its address, and runs until stdin closes."""

import sys

from ray.cluster_utils import Cluster

size = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args={"resources": {"near": 1}, "include_dashboard": False, **size})
cluster.add_node(resources={"far": 1}, **size)
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
