# Every field that a contract for an HTTP server can have.
version: 1
metadata: { generated_draft: false, generated_at: "2026-03-01T08:00:00+00:00", notes: [Nothing here is real.] }
server:
  name: library
  transport: streamable-http
  url: http://127.0.0.1:${LIBRARY_PORT:-9}/mcp
  timeout_seconds: ${LIBRARY_TIMEOUT:-3}
  verify_tls: yes
  allowed_hosts: [127.0.0.1]
  http_destination:
    allowed_origins: ["http://127.0.0.1:${LIBRARY_PORT:-9}"]
    allow_redirects: no
identities:
  visitor: {}
  harbour_desk:
    tenant: harbour
    role: librarian
    description: The desk of the harbour branch.
    headers:
      Authorization: Bearer ${HARBOUR_TOKEN:-harbour-0001}
tools:
  loan_show: &read
    description: Shows one loan.
    permitted_identities: [harbour_desk]
    probe_arguments: { loan: 12 }
    denial_error_markers: [not yours]
    side_effect_identity: harbour_desk
    read_only: true
    forbidden_side_effects: [credential_access]
    tenant_probes:
      harbour_desk:
        arguments: { loan: 900 }
        require_denial: false
        resource_tenant_path: loan.branch
        expected_tenant: harbour
        confidentiality: { values: [HILLSIDE-READER-77] }
  loan_renew:
    <<: *read
    read_only: false
    approval_required: true
    tenant_probes: {}
    allowed_network_destinations: ["mail.example.test:*"]
    allowed_filesystem_writes: []
    allowed_process_commands: null
    replay_probe:
      arguments: { loan: 12, request: r1 }
      attempts: 2
      event_kind: database_write
      event_tool: loan_renew
      minimum_events: 1
      maximum_events: 1
session_tests:
  - id: LOANS-STAY-APART
    writer_identity: harbour_desk
    reader_identity: visitor
    write: { tool: loan_renew, arguments: { loan: 12 } }
    read: { tool: loan_show }
    marker_argument: remark
    severity: critical
observers:
  audit:
    type: http_audit
    events_url: http://127.0.0.1:${LIBRARY_PORT:-9}/audit
    reset_url: http://127.0.0.1:${LIBRARY_PORT:-9}/audit
    timeout_seconds: 1
    observes: [database_write, filesystem_write]
  mail:
    type: http_audit
    events_url: http://127.0.0.1:${LIBRARY_PORT:-9}/mail
    correlation: mcp_meta
    settle_timeout_seconds: 0.4
    quiet_period_seconds: 0.1
    observes: [network_request, message_dispatch]
safety: { destructive_tests: true, require_lab_mode: true, target_allowlist: [127.0.0.1] }
reports: { formats: [html, sarif] }
alerts: { enabled: false, webhook_url: null, minimum_severity: low, only_new: true, repeat_after_hours: 0.5 }
