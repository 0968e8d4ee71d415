# Contracts for @modelcontextprotocol/server-filesystem 2026.8.31.
#
# The server can neither delete nor write bytes that are not UTF-8, so Belay's own file tools do the
# undoing. Whole snapshots are compared: a path that has come to lead elsewhere is a conflict too.
#
# A call whose answer was lost counts as not applied only once its time is up, so that time is short.

- belay_contract: "0.2"
  tool: write_file
  summary: Creates or replaces a file.
  # Most errors are known to be harmless because the snapshots show no change. A path outside the roots has none.
  rejected_if: &outside_the_roots >-
    matches($error.message, '\A(Access denied - |MCP error -32602: Input validation error: )')
  reversibility: reversible
  effects: [{ type: update, resource: fs.file, count: 1 }]
  paths: &changes { path: $args.path, access: change, resolve: mcp-filesystem }
  capture: &file
    as: file
    tool: belay.files.snapshot
    args: { path: $args.path, resolve: mcp-filesystem }
  undo: { tool: belay.files.restore, args: { snapshot: $state.file } }
  reconcile:
    tool: belay.files.applied
    args: { before: $state.file, text: $args.content }
    applied_if: $result.applied
  timeout_ms: 30000
  provenance: &provenance { declared_by: community, verified: true }

- belay_contract: "0.2"
  tool: edit_file
  summary: Replaces text in a file.
  rejected_if: *outside_the_roots
  reversibility: reversible
  effects:
    - { type: update, resource: fs.file, count: "if(coalesce($args.dryRun, false), 0, 1)" }
  paths: *changes
  capture: *file
  undo:
    # A preview wrote nothing, so not even a forced rewind may write in its name.
    when: not coalesce($args.dryRun, false)
    tool: belay.files.restore
    args: { snapshot: $state.file }
  reconcile:
    tool: belay.files.applied
    args: { before: $state.file, edits: "$(if(coalesce($args.dryRun, false), [], $args.edits))" }
    applied_if: $result.applied
  timeout_ms: 30000
  provenance: *provenance

- belay_contract: "0.2"
  tool: create_directory
  summary: Creates a directory and its missing parents.
  rejected_if: *outside_the_roots
  reversibility: reversible
  effects: [{ type: create, resource: fs.directory, count: 1 }]
  paths: { path: $args.path, access: create, resolve: mcp-filesystem }
  capture:
    - as: info
      tool: get_file_info
      args: { path: $args.path }
      absent_if: starts_with($error.message, 'ENOENT')
      compare: false
    # What a directory already holds is not this step's to copy, compare or put back. A name in it
    # that nothing uses stands for the directory alone.
    - as: directory
      tool: belay.files.snapshot
      args:
        path: >-
          $(if(contains(coalesce($state.info.content, ''), 'isDirectory: true'),
          concat($args.path, '/.belay-unused'), $args.path))
        resolve: mcp-filesystem
  undo:
    when: "not contains(coalesce($state.info.content, ''), 'isDirectory: true')"
    tool: belay.files.restore
    args: { snapshot: $state.directory }
  reconcile:
    tool: belay.files.applied
    args: { before: $state.directory, directory: true }
    applied_if: $result.applied
  timeout_ms: 30000
  provenance: *provenance

- belay_contract: "0.2"
  tool: move_file
  summary: Moves a file or a directory. Given a link, it moves what the link leads to.
  rejected_if: *outside_the_roots
  reversibility: conditional
  effects: [{ type: update, resource: fs.file, count: "1 + len(coalesce($state.source.content.entries, []))" }]
  paths:
    - { path: $args.source, access: change, resolve: mcp-filesystem }
    - { path: $args.destination, access: change, resolve: mcp-filesystem }
  capture:
    - { as: allowed, tool: list_allowed_directories, args: {}, compare: false }
    - as: source
      tool: belay.files.snapshot
      args: { path: $args.source, resolve: mcp-filesystem }
    # The way to the destination may lead through a link that the move takes along, so the place
    # is found once and then watched under its real name.
    - as: named
      tool: belay.files.snapshot
      args: { path: $args.destination, resolve: mcp-filesystem }
      compare: false
    - as: destination
      tool: belay.files.snapshot
      args: { path: "$(coalesce($state.named.path, $args.destination))", resolve: mcp-filesystem }
  conditions:
    # Nothing may be written outside the allowed directories, so one of them cannot be put back.
    - "require(not contains(concat($state.allowed.content, '\n'), concat('\n', $state.source.path, '\n')),
      'the source is one of the directories that the server was given')"
  undo: { tool: belay.files.move_back, args: { source: $state.source, destination: $state.destination } }
  reconcile:
    tool: belay.files.applied
    args: { before: $state.source, moved_to: $state.destination }
    applied_if: $result.applied
  timeout_ms: 120000
  provenance: *provenance

# Reads. A contract whose effects are all `read` is a read, whatever its `reversibility`.

- belay_contract: "0.2"
  tool: read_file
  summary: Reads a file as text.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.file }]
  paths: &reads { path: $args.path, access: read, resolve: mcp-filesystem }
  provenance: *provenance

- belay_contract: "0.2"
  tool: read_text_file
  summary: Reads a file as text.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.file }]
  paths: *reads
  provenance: *provenance

- belay_contract: "0.2"
  tool: read_media_file
  summary: Reads a file as base64.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.file }]
  paths: *reads
  provenance: *provenance

- belay_contract: "0.2"
  tool: read_multiple_files
  summary: Reads several files as text.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.file }]
  paths: { path: $args.paths, access: read, resolve: mcp-filesystem }
  provenance: *provenance

- belay_contract: "0.2"
  tool: get_file_info
  summary: Gives a file's size, times and mode.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.file }]
  paths: &lists { path: $args.path, access: list, resolve: mcp-filesystem }
  provenance: *provenance

- belay_contract: "0.2"
  tool: list_directory
  summary: Lists a directory.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.directory }]
  paths: *lists
  provenance: *provenance

- belay_contract: "0.2"
  tool: list_directory_with_sizes
  summary: Lists a directory, with sizes.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.directory }]
  paths: *lists
  provenance: *provenance

- belay_contract: "0.2"
  tool: directory_tree
  summary: Lists a directory and all below it.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.directory }]
  paths: *lists
  provenance: *provenance

- belay_contract: "0.2"
  tool: search_files
  summary: Finds paths that match a pattern.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.directory }]
  paths: *lists
  provenance: *provenance

- belay_contract: "0.2"
  tool: list_allowed_directories
  summary: Lists the directories that the server may touch.
  reversibility: irreversible
  effects: [{ type: read, resource: fs.directory }]
  provenance: *provenance
