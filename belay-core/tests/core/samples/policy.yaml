belay_policy: "0.2"
timezone: Europe/Madrid
defaults:
  irreversible: deny
  anomaly:
    enabled: true
    min_samples: 20
    z_score_threshold: 2.5
    exclude: ["import.*"]
caps:
  - match: { effect: delete, resource: "notes.*" }
    max_count: 25
    over: pause
  - match:
      effect: spend
    max_amount:
      value: 199.5
      currency: EUR
    per: session
    over: deny
tools:
  - match: write_file
    when: "glob($args.path, '**/.env')"
    verdict: deny
quiet_hours:
  - between:
      - "22:00"
      - "06:00"
    scope: { effect: send }
    verdict: pause
approvals:
  expires: 10m
