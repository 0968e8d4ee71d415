# Samples for `belay prove --pack filesystem`. Give the server `{scratch}` as its folder.
#
# Every path starts at the scratch folder, so a server with other folders refuses them all. The reads
# are the server's own, and share no code with the snapshots that the undo calls use.

belay_samples: "0.1"

prepare: |
  printf 'one\r\ncaf\351\r\n' > latin.txt
  printf '\000\377\376' > binary
  chmod 640 binary
  ln -s latin.txt link
  mkdir -m 750 tree tree/empty
  echo leaf > tree/leaf
  chmod 755 tree/leaf

reads:
  - { tool: directory_tree, args: { path: "{scratch}" } }
  # This tool gives the exact bytes.
  - { tool: read_media_file, args: { path: "{scratch}/latin.txt" } }
  - { tool: read_media_file, args: { path: "{scratch}/binary" } }
  - { tool: read_media_file, args: { path: "{scratch}/link" } }
  - { tool: read_media_file, args: { path: "{scratch}/tree/leaf" } }
  - { tool: get_file_info, args: { path: "{scratch}/binary" }, mask: &times ["(created|modified|accessed): .*"] }
  - { tool: get_file_info, args: { path: "{scratch}/tree/leaf" }, mask: *times }
  - { tool: get_file_info, args: { path: "{scratch}/tree" }, mask: ["(size|created|modified|accessed): .*"] }

samples:
  - { tool: write_file, args: { path: "{scratch}/new.txt", content: new } }
  - { tool: write_file, args: { path: "{scratch}/binary", content: text } }
  - { tool: write_file, args: { path: "{scratch}/link", content: "one, through the link" } }
  - { tool: edit_file, args: { path: "{scratch}/latin.txt", edits: [{ oldText: one, newText: one more }] } }
  - { tool: edit_file, args: { path: "{scratch}/tree/leaf", edits: [{ oldText: leaf, newText: bud }], dryRun: true } }
  - { tool: create_directory, args: { path: "{scratch}/tree/a/b" } }
  - { tool: create_directory, args: { path: "{scratch}/tree" } }
  - { tool: move_file, args: { source: "{scratch}/binary", destination: "{scratch}/tree/binary" } }
  - { tool: move_file, args: { source: "{scratch}/tree", destination: "{scratch}/moved" } }
  - { tool: read_file, args: { path: "{scratch}/latin.txt" } }
  - { tool: read_text_file, args: { path: "{scratch}/latin.txt" } }
  - { tool: read_media_file, args: { path: "{scratch}/binary" } }
  - { tool: read_multiple_files, args: { paths: ["{scratch}/latin.txt", "{scratch}/binary"] } }
  - { tool: get_file_info, args: { path: "{scratch}/binary" } }
  - { tool: list_directory, args: { path: "{scratch}" } }
  - { tool: list_directory_with_sizes, args: { path: "{scratch}" } }
  - { tool: directory_tree, args: { path: "{scratch}" } }
  - { tool: search_files, args: { path: "{scratch}", pattern: "**/leaf" } }
  - { tool: list_allowed_directories }
