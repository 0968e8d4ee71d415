# Contracts for mcp-server-git 2026.10.19.
#
# The server answers in prose. Each condition on `git_status` spells out all that the text may say,
# so a merge, a rebase, a sparse checkout or a format that is not foreseen makes a step not undoable.
#
# A diff of text that is not UTF-8 brings the server down. So diffs are captured only where nothing
# else can show that an undo is exact, and those contracts have a short time limit.

- belay_contract: "0.2"
  tool: git_add
  summary: Stages files.
  # Most errors are known to be harmless because the captures show no change. These leave no snapshot to tell by.
  rejected_if: &no_repository >-
    matches($error.message, '\AError executing tool \w+: (Repository path .* is outside the allowed|Invalid path: |[0-9]+ validation errors? for )')
  reversibility: conditional
  effects: [{ type: update, resource: git.index, count: 1 }]
  paths:
    - &repository_path { path: $args.repo_path, access: list, resolve: mcp-git }
    # What is staged can be read with `git_diff_staged`.
    - { path: $args.files, access: read, resolve: mcp-git, base: $args.repo_path }
  capture:
    # While both lists are as the step left them, all that is staged is in the working tree too.
    - as: status
      tool: git_status
      args: &repository { repo_path: $args.repo_path }
      compare: >-
        concat(coalesce(extract($snapshot.text, '(?m)^Changes to be committed:(?:\n[ \t].*)*'), ''),
        coalesce(extract($snapshot.text, '(?m)^Changes not staged for commit:(?:\n[ \t].*)*'), ''))
    - &head
      as: head
      tool: git_log
      args: { repo_path: $args.repo_path, max_count: 1 }
      compare: "extract($snapshot.text, 'Commit: (\\w+)')"
  conditions:
    # A file marked with `git add -N` is listed as new among the unstaged ones, and so fails this too.
    - |-
      require(matches($state.status.text, '(?x) \A Repository\ status:\n (On\ branch|HEAD\ detached)\ .*\n
      (Your\ branch\ .*\n (.+\n)* \n)?
      (Changes\ not\ staged\ for\ commit:\n (\ \ .*\n | \t(modified|deleted|typechange):.*\n)+ \n)?
      (Untracked\ files:\n ([\ \t].*\n)+ \n)?
      (no\ changes\ added|nothing\ added|nothing\ to\ commit) .* \z'),
      'the only way back unstages everything, and git status does not show a plain index with nothing staged')
  undo: { tool: git_reset, args: *repository }
  provenance: &provenance { declared_by: community, verified: true }

- belay_contract: "0.2"
  tool: git_reset
  summary: Unstages everything.
  rejected_if: *no_repository
  reversibility: conditional
  timeout_ms: 30000
  effects: [{ type: update, resource: git.index, count: 1 }]
  paths: *repository_path
  capture:
    - { as: status, tool: git_status, args: *repository, compare: $snapshot.text }
    - as: unstaged
      tool: git_diff_unstaged
      args: { repo_path: $args.repo_path, context_lines: 0 }
      compare: $snapshot.text
    - as: staged
      tool: git_diff_staged
      args: { repo_path: $args.repo_path, context_lines: 0 }
      compare: $snapshot.text
    - *head
  conditions:
    # A staged new or deleted file may be an ignored one, which the undo would pass over.
    - |-
      require(matches($state.status.text, '(?x) \A Repository\ status:\n (On\ branch|HEAD\ detached)\ .*\n
      (Your\ branch\ .*\n (.+\n)* \n)?
      (Changes\ to\ be\ committed: (\n\ \ .* | \n\tmodified:.*)+ \n* | nothing\ to\ commit,\ working\ tree\ clean) \z'),
      'the only way back stages everything, and git status shows more than staged edits to tracked files')
    # Where `core.fileMode` is off, a staged mode is nowhere in the working tree.
    - require(not matches($state.staged.text, '(?m)^old mode '), 'a change of mode is staged')
  undo:
    when: contains($state.status.text, 'Changes to be committed:')
    tool: git_add
    args: { repo_path: $args.repo_path, files: ["."] }
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_checkout
  summary: Switches to a branch or a revision.
  rejected_if: *no_repository
  reversibility: conditional
  timeout_ms: 30000
  effects: [{ type: update, resource: git.head, count: 1 }]
  paths: *repository_path
  capture:
    - as: status
      tool: git_status
      args: *repository
      compare: >-
        [coalesce(extract($snapshot.text, '\ARepository status:\nOn branch (.+)'), ''),
        matches($snapshot.text, '(?m)^Changes ')]
    - as: target
      tool: git_diff
      args: { repo_path: $args.repo_path, target: "$(concat('refs/heads/', $args.branch_name))", context_lines: 0 }
      compare: false
    # This changes when the working tree does, and when the branch to go back to moves.
    - as: way_back
      tool: git_diff
      args:
        repo_path: $args.repo_path
        target: >-
          $(coalesce(concat('refs/heads/',
          extract($state.status.text, '\ARepository status:\nOn branch (.+)')), 'HEAD'))
        context_lines: 0
      compare: $snapshot.text
    - *head
  conditions:
    - |-
      require(matches($state.status.text, '(?x) \A Repository\ status:\n On\ branch\ .*\n
      (Your\ branch\ .*\n (.+\n)* \n)?
      (Untracked\ files:\n ([\ \t].*\n)+ \n)?
      (nothing\ added|nothing\ to\ commit) .* \z'),
      'git status does not show a branch whose tracked files are unchanged')
    - >-
      require(matches($state.target.text, '\ADiff with .*\n(diff --git |\z)'),
      'the target is not a local branch, or its diff is not in the usual format')
    # No tool shows ignored files, and the way back can write over one as well as the way there.
    - >-
      require(not matches($state.target.text, '(?m)^(new file|deleted file|rename from|copy from) '),
      'the branches track different paths, so a checkout may write over an ignored file')
  undo:
    tool: git_checkout
    args:
      repo_path: $args.repo_path
      branch_name: $(extract($state.status.text, '\ARepository status:\nOn branch (.+)'))
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_commit
  summary: Commits what is staged, and runs the repository's hooks. No tool takes a commit back.
  rejected_if: *no_repository
  reversibility: irreversible
  effects: [{ type: create, resource: git.commit, count: 1 }]
  paths: *repository_path
  # These bind an approval to the files that would be committed, and to the commit that they would follow.
  capture:
    - as: status
      tool: git_status
      args: *repository
      compare: coalesce(extract($snapshot.text, '(?m)^Changes to be committed:(?:\n[ \t].*)*'), '')
    - *head
  # With no undo there is nothing to prove.
  provenance: &unproven { declared_by: community, verified: false }

- belay_contract: "0.2"
  tool: git_create_branch
  summary: Creates a branch. No tool deletes one.
  reversibility: irreversible
  effects: [{ type: create, resource: git.branch, count: 1 }]
  paths: *repository_path
  # No tool lists branches without showing more, so there is no capture. These errors come before the write.
  rejected_if: >-
    matches($error.message, '\AError executing tool \w+: (Repository path .* is outside the allowed|Invalid (path|branch name|base branch|reference)|[0-9]+ validation errors? for |HEAD is detached|No item found with id|Reference at .* (does already exist|does not exist))')
  provenance: *unproven

# Reads. A contract whose effects are all `read` is a read, whatever its `reversibility`.

- belay_contract: "0.2"
  tool: git_status
  summary: Shows the state of the working tree.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_diff_unstaged
  summary: Shows the changes that are not staged.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_diff_staged
  summary: Shows the changes that are staged.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_diff
  summary: Shows how the working tree differs from a revision.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_log
  summary: Lists commits.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_show
  summary: Shows a commit, or a file in one.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_branch
  summary: Lists branches.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  paths: *repository_path
  provenance: *provenance
