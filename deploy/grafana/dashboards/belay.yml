apiVersion: 1

providers:
  - name: belay
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/dashboards
