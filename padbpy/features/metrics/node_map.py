"""The metrics of --node-map."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from padbpy.features.metrics.exposition import Metric, Sample, exposition, job_labels
from padbpy.model.cluster import Cluster, Node, NodeState, Partition

_COMPLETE = Metric("padbpy_node_map_complete", "0 if any nodes, jobs or partitions are unread.")
_JOB = Metric("padbpy_node_map_job_info", "The name, state and partition of a job that has nodes.")

_STATE = Metric("padbpy_node_state", "1 for the state that the node is in.")
_REASON = Metric("padbpy_node_reason_info", "Why the node is out of service, or reserved.")
_MEMBER = Metric("padbpy_node_partition_info", "A partition that the node is in.")
_PLACED = Metric("padbpy_node_job_info", "A job that is on the node.")
_LOAD = Metric("padbpy_node_load", "The node's load average, as the scheduler last heard it.")
_CPUS = Metric("padbpy_node_cpus", "The node's CPUs.")
_ALLOCATED_CPUS = Metric("padbpy_node_allocated_cpus", "CPUs given to jobs.")
_FREE_CPUS = Metric("padbpy_node_free_cpus", "CPUs that a new job could have now.")
_MEMORY = Metric("padbpy_node_memory_bytes", "The node's memory, as the scheduler counts it.")
_ALLOCATED_MEMORY = Metric("padbpy_node_allocated_memory_bytes", "Memory given to jobs.")
_FREE_MEMORY = Metric("padbpy_node_free_memory_bytes", "Free memory, as the kernel sees it.")

_NODES = Metric("padbpy_partition_nodes", "The partition's nodes in each state.")
_RUNNING = Metric("padbpy_partition_running_jobs", "Jobs that run in the partition.")
_WAITING = Metric("padbpy_partition_waiting_jobs", "Jobs that wait for the partition.")


def of_node_map(answers: Sequence[Cluster]) -> Iterable[str]:
    return exposition(sample for cluster in answers for sample in _samples(cluster))


def _samples(cluster: Cluster) -> Iterator[Sample]:
    yield _COMPLETE, {}, not cluster.missing
    jobs = {job.id: job_labels(job) for job in cluster.jobs or ()}
    for node in cluster.nodes:
        yield from _node(node)
        for job_id in node.jobs or ():
            yield _PLACED, {"node": node.name, **jobs.get(job_id, {"job_id": job_id})}, 1
    for job in cluster.jobs or ():
        about = {"name": job.name, "state": job.state, "partition": job.partition}
        yield _JOB, {**job_labels(job), **about}, 1
    # Where it is unknown which partitions a node is in, each may have more than were counted.
    counted = all(node.partitions is not None for node in cluster.nodes)
    for partition in cluster.partitions or ():
        yield from _partition(partition, counted=counted)


def _node(node: Node) -> Iterator[Sample]:
    labels = {"node": node.name}
    yield _STATE, {**labels, "state": node.state}, 1
    yield _LOAD, labels, node.load
    yield _CPUS, labels, node.cpus
    yield _ALLOCATED_CPUS, labels, node.cpus_allocated
    yield _FREE_CPUS, labels, node.cpus_free
    yield _MEMORY, labels, node.memory_bytes
    yield _ALLOCATED_MEMORY, labels, node.memory_allocated_bytes
    yield _FREE_MEMORY, labels, node.memory_free_bytes
    if node.reason:
        yield _REASON, {**labels, "reason": node.reason}, 1
    for name in node.partitions or ():
        yield _MEMBER, {**labels, "partition": name}, 1


def _partition(partition: Partition, *, counted: bool) -> Iterator[Sample]:
    labels = {"partition": partition.name}
    for state in get_args(NodeState) if counted else ():
        yield _NODES, {**labels, "state": state}, partition.node_states.get(state, 0)
    yield _RUNNING, labels, partition.running_jobs
    yield _WAITING, labels, partition.waiting_jobs
