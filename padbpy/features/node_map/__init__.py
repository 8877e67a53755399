"""--node-map: the cluster, a cell for each node."""
