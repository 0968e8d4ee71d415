# Added to `policy.yaml` in the runs that have retries.
circuits: [{ match: "*", group: world, failures: 2, open_for: 1s }]
rate_limits: [{ calls: 2, every: 1s, burst: 6, shared: true }]
