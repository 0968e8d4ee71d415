# Contracts for mcp-server-git 2026.10.19.
#
# The server answers in prose. Each condition on `git_status` spells out all that the text may say,
# so a merge, a rebase, a sparse checkout or a format that is not foreseen makes a step not undoable.

- belay_contract: "0.2"
  tool: git_add
  summary: Stages files.
  reversibility: conditional
  effects: [{ type: update, resource: git.index, count: 1 }]
  capture:
    - as: status
      tool: git_status
      args: &repository { repo_path: $args.repo_path }
      compare: coalesce(extract($snapshot.text, '(?m)^Changes not staged for commit:(?:\n[ \t].*)*'), '')
    - &staged
      as: staged
      tool: git_diff_staged
      args: { repo_path: $args.repo_path, context_lines: 0 }
      compare: $snapshot.text
    - &head
      as: head
      tool: git_log
      args: { repo_path: $args.repo_path, max_count: 1 }
      compare: "extract($snapshot.text, 'Commit: (\\w+)')"
  conditions:
    # The only way back unstages everything, so nothing may be staged, or marked with `git add -N`.
    - |-
      matches($state.status.text, '(?x) \A Repository\ status:\n (On\ branch|HEAD\ detached)\ .*\n
      (Your\ branch\ .*\n (.+\n)* \n)?
      (Changes\ not\ staged\ for\ commit:\n (\ \ .*\n | \t(modified|deleted|typechange):.*\n)+ \n)?
      (Untracked\ files:\n ([\ \t].*\n)+ \n)?
      (no\ changes\ added|nothing\ added|nothing\ to\ commit) .* \z')
  undo: { tool: git_reset, args: *repository }
  provenance: &provenance { declared_by: community, verified: false }

- belay_contract: "0.2"
  tool: git_reset
  summary: Unstages everything.
  reversibility: conditional
  effects: [{ type: update, resource: git.index, count: 1 }]
  capture:
    - { as: status, tool: git_status, args: *repository, compare: $snapshot.text }
    - as: unstaged
      tool: git_diff_unstaged
      args: { repo_path: $args.repo_path, context_lines: 0 }
      compare: $snapshot.text
    - *staged
    - *head
  conditions:
    # The only way back stages everything, so the working tree must be just what is staged. A staged
    # new or deleted file may be an ignored one, which that would pass over.
    - |-
      matches($state.status.text, '(?x) \A Repository\ status:\n (On\ branch|HEAD\ detached)\ .*\n
      (Your\ branch\ .*\n (.+\n)* \n)?
      (Changes\ to\ be\ committed: (\n\ \ .* | \n\tmodified:.*)+ \n* | nothing\ to\ commit,\ working\ tree\ clean) \z')
    # Where `core.fileMode` is off, a staged mode is nowhere in the working tree.
    - not matches($state.staged.text, '(?m)^old mode ')
  undo:
    when: contains($state.status.text, 'Changes to be committed:')
    tool: git_add
    args: { repo_path: $args.repo_path, files: ["."] }
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_checkout
  summary: Switches to a branch or a revision.
  reversibility: conditional
  effects: [{ type: update, resource: git.head, count: 1 }]
  capture:
    - as: status
      tool: git_status
      args: *repository
      compare: coalesce(extract($snapshot.text, '\ARepository status:\nOn branch (.+)'), '')
    - as: target
      tool: git_diff
      args: { repo_path: $args.repo_path, target: "$(concat('refs/heads/', $args.branch_name))", context_lines: 0 }
      compare: false
    # This changes when the working tree does, and when the branch to go back to moves.
    - as: way_back
      tool: git_diff
      args:
        repo_path: $args.repo_path
        target: $(concat('refs/heads/', extract($state.status.text, '\ARepository status:\nOn branch (.+)')))
        context_lines: 0
      compare: $snapshot.text
    - *staged
    - *head
  conditions:
    # No tracked file has changes.
    - |-
      matches($state.status.text, '(?x) \A Repository\ status:\n On\ branch\ .*\n
      (Your\ branch\ .*\n (.+\n)* \n)?
      (Untracked\ files:\n ([\ \t].*\n)+ \n)?
      (nothing\ added|nothing\ to\ commit) .* \z')
    # The target is a local branch, and the difference from it is in the usual format.
    - matches($state.target.text, '\ADiff with .*\n(diff --git |\z)')
    # Both branches track the same paths. A checkout, there or back, writes over an ignored file that
    # is in its way, and no tool shows ignored files.
    - not matches($state.target.text, '(?m)^(new file|deleted file|rename from|copy from) ')
  undo:
    tool: git_checkout
    args:
      repo_path: $args.repo_path
      branch_name: $(extract($state.status.text, '\ARepository status:\nOn branch (.+)'))
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_commit
  summary: Commits what is staged, and runs the repository's hooks. No tool takes a commit back.
  reversibility: irreversible
  effects: [{ type: create, resource: git.commit, count: 1 }]
  # These bind an approval to what would be committed, and onto what.
  capture: [*staged, *head]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_create_branch
  summary: Creates a branch. No tool deletes one.
  reversibility: irreversible
  effects: [{ type: create, resource: git.branch, count: 1 }]
  provenance: *provenance

# Reads. A contract whose effects are all `read` is a read, whatever its `reversibility`.

- belay_contract: "0.2"
  tool: git_status
  summary: Shows the state of the working tree.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_diff_unstaged
  summary: Shows the changes that are not staged.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_diff_staged
  summary: Shows the changes that are staged.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_diff
  summary: Shows how the working tree differs from a revision.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_log
  summary: Lists commits.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_show
  summary: Shows a commit, or a file in one.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: git_branch
  summary: Lists branches.
  reversibility: irreversible
  effects: [{ type: read, resource: git.repository }]
  provenance: *provenance
