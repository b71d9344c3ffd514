"""`rayflame demo`: a local cluster, a job with one slow shard, and its profile."""
