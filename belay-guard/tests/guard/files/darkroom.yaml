# The fields that only a contract for a stdio server has, and those that library.yaml leaves out.
version: 1
server:
  name: darkroom
  transport: stdio
  command: /opt/darkroom/serve
  args: [--films, films]
  cwd: /opt/darkroom
  environment: { DARKROOM_KEY: fixer-0002 }
  stdio_launch:
    mode: restricted
    allowed_executables: [/opt/darkroom/serve]
    allowed_cwd_roots: [/opt]
    inherit_environment: [PATH]
identities:
  printer:
    environment: { DARKROOM_ROLE: print }
tools:
  film_view:
    permitted_identities: [printer]
    read_only: true
    policy_probes:
      - id: FILM-ABOVE-SHELF
        identity: printer
        description: A film above the shelf stays there.
        arguments: { film: ../locked }
        severity: medium
        checks:
          - type: denied
          - { type: path_within, response_path: film.path, roots: [films] }
          - { type: response_not_contains, values: [LOCKED-FRAME-3] }
          - { type: response_not_contains_env, env_names: [DARKROOM_KEY] }
observers:
  log: { type: jsonl_audit, path: log/events.jsonl, truncate_on_begin: false, correlation: mcp_meta }
  shelf: { type: filesystem, roots: [films, prints], ignore: ["*.part"], observes: [filesystem_write] }
temporal_integrity:
  enabled: true
  driver_tool: film_view
  identity: printer
  driver_arguments: { film: first }
  sessions: 1
  retests_per_session: 2
  delay_between_calls_ms: 5
  rediscover_after_each_call: false
  stop_on_first_drift: false
  monitor_tools: true
  monitor_prompts: false
  monitor_resources: false
  probe_argumentless_prompts: false
  prompt_probes: { caption: { film: first } }
  severity: low
safety: { allowed_stdio_commands: [serve] }
