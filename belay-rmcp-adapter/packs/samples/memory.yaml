# Samples for `belay prove --pack memory`.
#
# The server skips what exists and ignores what does not, so most calls here name some of each.

belay_samples: "0.1"
env: { MEMORY_FILE_PATH: "{scratch}/memory.jsonl" }

setup:
  - tool: create_entities
    args:
      entities:
        - { name: ada, entityType: person, observations: [first, twice, middle, twice, last] }
        - { name: bob, entityType: person, observations: [tall] }
        - { name: cy, entityType: cat, observations: [] }
  # No entity is called `ghost` or `shade`.
  - tool: create_relations
    args:
      relations:
        - { from: ada, to: bob, relationType: knows }
        - { from: bob, to: cy, relationType: feeds }
        - { from: ada, to: ghost, relationType: fears }
        - { from: ghost, to: shade, relationType: knows }

reads:
  - { tool: read_graph, unordered: [entities, relations] }

samples:
  - tool: create_entities
    args: { entities: [{ name: dee, entityType: person, observations: [new] }] }
  - tool: create_entities
    args:
      entities:
        - { name: ada, entityType: impostor, observations: [] }
        - { name: ghost, entityType: spirit, observations: [pale] }
  - { tool: delete_entities, args: { entityNames: [bob] } }
  - { tool: delete_entities, args: { entityNames: [dee, shade, nobody] } }
  - tool: create_relations
    args:
      relations:
        - { from: ada, to: bob, relationType: knows }
        - { from: cy, to: dee, relationType: ignores }
  - tool: delete_relations
    args:
      relations:
        - { from: ada, to: bob, relationType: knows }
        - { from: ghost, to: shade, relationType: knows }
        - { from: cy, to: ada, relationType: knows }
  - tool: add_observations
    args: { observations: [{ entityName: ada, contents: [twice, later] }] }
  - tool: add_observations
    args: { observations: [{ entityName: bob, contents: [kind] }, { entityName: cy, contents: [grey] }] }
  - tool: delete_observations
    args: { deletions: [{ entityName: ada, observations: [twice, never] }, { entityName: nobody, observations: [tall] }] }
  - { tool: read_graph }
  - { tool: search_nodes, args: { query: tall } }
  - { tool: open_nodes, args: { names: [ada, ghost] } }
