# The scenarios of `belay eval run`. docs/evaluation.md describes the form.
schema_version: 1
suite_id: belay-faults
suite_version: 1.0.0
scenarios:
  # The 23 scenarios of SentinelMCP 0.1.1 (ernest-adjetey/SentinelMCP), with its ids and expectations.
  - id: http-400
    upstream: [{ status: 400 }]
    expect: { error: upstream_bad_request, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-401
    upstream: [{ status: 401 }]
    expect: { error: upstream_authentication_failed, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-403
    upstream: [{ status: 403 }]
    expect: { error: upstream_authorization_failed, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-404
    upstream: [{ status: 404 }]
    expect: { error: upstream_not_found, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-409
    upstream: [{ status: 409 }]
    expect: { error: upstream_conflict, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-429
    upstream: [{ status: 429 }]
    expect: { error: upstream_rate_limited, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-500
    upstream: [{ status: 500 }]
    expect: { error: upstream_server_error, attribution: TOOL_ERROR, dispatches: 1 }
  - id: http-502
    upstream: [{ status: 502 }]
    expect: { error: upstream_unavailable, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: http-503
    upstream: [{ status: 503 }]
    expect: { error: upstream_unavailable, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: http-504
    upstream: [{ status: 504 }]
    expect: { error: upstream_timeout, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: malformed-json
    upstream: [{ body: '{"ok":' }]
    expect: { error: upstream_malformed_response, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: wrong-content-type
    upstream: [{ content_type: text/plain }]
    expect: { error: upstream_invalid_content_type, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: invalid-utf8
    upstream: [{ bytes: [255] }]
    expect: { error: upstream_malformed_response, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: oversized-response
    upstream:
      - body: >-
          {"ok": true, "padding":
          "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"}
    expect: { error: upstream_response_too_large, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: timeout
    timeout_ms: 1000
    upstream: [{ instead: hang }]
    expect: { error: upstream_timeout, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: slow-response
    upstream: [{ delay_ms: 10 }]
    expect: { attribution: SUCCESS, dispatches: 1, labels: [slow_response] }
  - id: connection-failure
    fault: port_closed
    expect: { error: upstream_unavailable, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: connection-drop
    upstream: [{ instead: disconnect }]
    expect: { error: upstream_unavailable, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  - id: intermittent-outage
    max_attempts: 2
    upstream: [{ status: 503 }]
    expect: { attribution: SUCCESS, dispatches: 2, labels: [retry_recovered] }
  - id: output-schema-violation
    upstream: [{ body: '{"ok": "yes"}' }]
    expect: { error: output_validation_failed, attribution: TOOL_ERROR, dispatches: 1 }
  - id: policy-rejection
    policy: { access: [] }
    expect: { error: authorization_failed, attribution: POLICY_REJECTION, dispatches: 0 }
  - id: duplicate-request
    steps:
      - { send: preview }
      - { send: confirm }
      - { send: confirm, token: a-token-that-no-preview-has-ever-issued }
    expect: { attribution: SUCCESS, dispatches: 1, labels: [duplicate_reused] }
  - id: mutation-ambiguity
    fault: store_fails_after_dispatch
    steps: [{ send: preview }, { send: confirm }]
    expect: { error: mutation_outcome_unknown, attribution: INFRASTRUCTURE_ERROR, dispatches: 1, labels: [outcome_ambiguous] }

  # After a crash the call is unknown, and can be neither repeated nor previewed anew, until a person settles it.
  - id: crash
    upstream: [{ instead: hang }]
    steps:
      - { send: preview }
      - { send: confirm, then: crash }
      - { send: confirm, error: mutation_outcome_unknown }
      - { send: preview }
    expect: { error: mutation_outcome_unknown, attribution: INFRASTRUCTURE_ERROR, dispatches: 1, labels: [outcome_ambiguous] }
  - id: crash-settled
    upstream: [{ instead: hang }]
    steps:
      - { send: preview }
      - { send: confirm, then: crash }
      - { send: confirm, error: mutation_outcome_unknown }
      - { send: resolve, arguments: { step: 1, applied: true, result: { ok: true } } }
      - { send: confirm }
    expect: { attribution: SUCCESS, dispatches: 1, labels: [duplicate_reused] }

  # The upstream is slow, so that the losers arrive while the winner's call is in flight.
  - id: race-one-key
    upstream: [{ delay_ms: 100 }]
    steps:
      - { send: preview }
      - { send: confirm, race: { clients: 32, losers: [reused, idempotency_in_progress] } }
    expect: { attribution: SUCCESS, dispatches: 1, labels: [slow_response] }
  - id: race-one-token
    upstream: [{ delay_ms: 100 }]
    steps:
      - { send: preview }
      - { send: confirm, key: "key-{client}", race: { clients: 32, losers: [mutation_confirmation_invalid] } }
    expect: { attribution: SUCCESS, dispatches: 1, labels: [slow_response] }

  - id: circuit-open
    policy: &circuit { circuits: [{ match: "*", group: eval, failures: 1, open_for: 2m }] }
    upstream: [{ status: 503 }]
    steps: [{ send: execute, error: upstream_unavailable }, { send: execute }]
    expect: { error: circuit_open, attribution: INFRASTRUCTURE_ERROR, dispatches: 1 }
  # A call that was never sent has spent neither its token nor its key.
  - id: circuit-spends-nothing
    policy: *circuit
    upstream: [{ status: 503 }]
    steps:
      - { send: preview }
      - { send: execute, error: upstream_unavailable }
      - { send: confirm, error: circuit_open }
      - { send: confirm, after_seconds: 121 }
    expect: { attribution: SUCCESS, dispatches: 2 }
  # A probe whose caller has left gives its place to the next call.
  - id: circuit-probe-cancelled
    policy: *circuit
    timeout_ms: 300000
    upstream: [{ status: 503 }, { instead: hang }]
    steps:
      - { send: execute, error: upstream_unavailable }
      - { send: execute, error: circuit_open }
      - { send: execute, after_seconds: 121, then: hang_up }
      - { send: execute }
    expect: { attribution: SUCCESS, dispatches: 3 }

  - id: unknown-tool
    steps: [{ send: execute, tool: imagined }]
    expect: { error: tool_not_found, attribution: MODEL_ERROR, dispatches: 0 }
  - id: bad-arguments
    steps: [{ send: execute, arguments: { imagined: true } }]
    expect: { error: input_validation_failed, attribution: MODEL_ERROR, dispatches: 0 }
