# Samples for `belay prove --pack git`. Give the server `--repository {scratch}`.
#
# There are two scenes, because a checkout can be undone only while no tracked file has changes, and
# a reset only while one has.

- belay_samples: "0.1"
  # These keep git from the user's settings, and from the repository of a hook that runs the proof.
  env: &env
    GIT_CONFIG_GLOBAL: /dev/null
    GIT_CONFIG_NOSYSTEM: "1"
    GIT_DIR: "{scratch}/.git"
    GIT_INDEX_FILE: "{scratch}/.git/index"
    GIT_WORK_TREE: "{scratch}"
    GIT_AUTHOR_NAME: Ada
    GIT_AUTHOR_EMAIL: ada@example.com
    GIT_AUTHOR_DATE: "2026-01-01T00:00:00Z"
    GIT_COMMITTER_NAME: Ada
    GIT_COMMITTER_EMAIL: ada@example.com
    GIT_COMMITTER_DATE: "2026-01-01T00:00:00Z"
  prepare: |
    git init -b main
    echo one > text; git add text; git commit -m first
    git switch -c edited; echo two > text; git commit -am second
    git switch main
    echo new > new; echo other > other
  reads: &reads
    - { tool: git_status, args: &repository { repo_path: "{scratch}" }, only: text }
    - { tool: git_diff_staged, args: *repository, only: text }
    - { tool: git_diff_unstaged, args: *repository, only: text }
    - { tool: git_log, args: *repository, only: text }
    - { tool: git_branch, args: &branches { repo_path: "{scratch}", branch_type: all }, only: text }
  samples:
    - { tool: git_add, args: { repo_path: "{scratch}", files: [new] } }
    - { tool: git_checkout, args: { repo_path: "{scratch}", branch_name: edited } }
    - { tool: git_status, args: *repository }
    - { tool: git_log, args: *repository }
    - { tool: git_branch, args: *branches }
    - { tool: git_show, args: { repo_path: "{scratch}", revision: edited } }
    - { tool: git_diff, args: { repo_path: "{scratch}", target: edited } }

- belay_samples: "0.1"
  env: *env
  prepare: |
    git init -b main
    echo one > text; echo one > more; git add .; git commit -m first
    echo two > text; echo two > more; git add .
  reads: *reads
  samples:
    - { tool: git_reset, args: *repository }
    # Something is staged at first, so this runs only in an order that has the reset before it.
    - { tool: git_add, args: { repo_path: "{scratch}", files: [text] } }
    - { tool: git_diff_staged, args: *repository }
    - { tool: git_diff_unstaged, args: *repository }
