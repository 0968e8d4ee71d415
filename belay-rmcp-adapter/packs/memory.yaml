# Contracts for @modelcontextprotocol/server-memory 2026.8.31.
#
# The server skips what exists and ignores what does not, and reports success either way. So an undo
# is built from the result or from a capture, never from the arguments alone.
#
# It puts restored entities and relations last, so their order is not compared. `open_nodes` shows
# the part of the graph that a step touches, except for relations that hang from a name with no
# entity. Those are compared through `read_graph`.

- belay_contract: "0.2"
  tool: create_entities
  summary: Adds the entities whose names are new.
  reversibility: reversible
  effects: [{ type: create, resource: memory.entity, count: $args.entities }]
  capture:
    - as: nodes
      tool: open_nodes
      args: { names: "$args.entities[*].name" }
      compare: &entities_and_relations concat(sorted($snapshot.entities), sorted($snapshot.relations))
    - &dangling
      as: graph
      tool: read_graph
      args: {}
      compare: >-
        sorted(concat(excluding($snapshot.relations, 'from', $snapshot.entities[*].name),
        excluding($snapshot.relations, 'to', $snapshot.entities[*].name)))
  undo:
    - when: $result.entities
      tool: delete_entities
      args: { entityNames: "$result.entities[*].name" }
    # That also deletes the relations that named an entity before it existed.
    - when: >-
        len(excluding(excluding($state.graph.relations, 'from', $result.entities[*].name),
        'to', $result.entities[*].name)) < len($state.graph.relations)
      tool: create_relations
      args:
        relations:
          $each: $state.graph.relations
          $if: $item.from in $result.entities[*].name or $item.to in $result.entities[*].name
  provenance: &provenance { declared_by: community, verified: true }

- belay_contract: "0.2"
  tool: delete_entities
  summary: Deletes entities, and every relation that names them.
  reversibility: reversible
  effects:
    - { type: delete, resource: memory.entity, count: $state.nodes.entities }
    - type: delete
      resource: memory.relation
      count: &cascade >-
        len($state.graph.relations) -
        len(excluding(excluding($state.graph.relations, 'from', $args.entityNames), 'to', $args.entityNames))
  capture:
    - { as: nodes, tool: open_nodes, args: { names: $args.entityNames }, compare: *entities_and_relations }
    - *dangling
  undo:
    - when: $state.nodes.entities
      tool: create_entities
      args: { entities: $state.nodes.entities }
    - when: *cascade
      tool: create_relations
      args:
        relations:
          $each: $state.graph.relations
          $if: $item.from in $args.entityNames or $item.to in $args.entityNames
  provenance: *provenance

- belay_contract: "0.2"
  tool: create_relations
  summary: Adds the relations that are new.
  reversibility: reversible
  effects: [{ type: create, resource: memory.relation, count: $args.relations }]
  capture: &relations
    - as: nodes
      tool: open_nodes
      args: { names: "$args.relations[*].from" }
      compare: sorted($snapshot.relations)
    - *dangling
  undo:
    when: $result.relations
    tool: delete_relations
    args: { relations: $result.relations }
  provenance: *provenance

- belay_contract: "0.2"
  tool: delete_relations
  summary: Deletes relations.
  reversibility: reversible
  effects: [{ type: delete, resource: memory.relation, count: $args.relations }]
  capture: *relations
  undo:
    # Some relation both starts and ends at names that were given: fewer than all lack one or the other.
    when: >-
      len(excluding($state.graph.relations, 'from', $args.relations[*].from))
      + len(excluding($state.graph.relations, 'to', $args.relations[*].to))
      - len(excluding(excluding($state.graph.relations, 'from', $args.relations[*].from), 'to', $args.relations[*].to))
      < len($state.graph.relations)
    tool: create_relations
    args:
      relations:
        $each: $state.graph.relations
        # Member by member, because the server ignores any others in an argument. A relation that
        # passes without having been deleted is still there, and is skipped.
        $if: >-
          $item.from in $args.relations[*].from and $item.to in $args.relations[*].to
          and $item.relationType in $args.relations[*].relationType
  provenance: *provenance

- belay_contract: "0.2"
  tool: add_observations
  summary: Adds to entities the observations that they lack.
  reversibility: reversible
  effects:
    - { type: create, resource: memory.observation, count: "len(flatten($args.observations[*].contents))" }
  capture:
    as: nodes
    tool: open_nodes
    args: { names: "$args.observations[*].entityName" }
    compare: sorted($snapshot.entities)
  undo:
    tool: delete_observations
    args:
      deletions:
        $each: $result.results
        $do: { entityName: $item.entityName, observations: $item.addedObservations }
  provenance: *provenance

- belay_contract: "0.2"
  tool: delete_observations
  summary: Deletes observations from entities.
  reversibility: conditional
  effects:
    - { type: delete, resource: memory.observation, count: "len(flatten($args.deletions[*].observations))" }
  capture:
    as: nodes
    tool: open_nodes
    args: { names: "$args.deletions[*].entityName" }
    compare: sorted($snapshot.entities)
  conditions:
    - >-
      require(len(unique($state.nodes.entities[*].name)) == len($state.nodes.entities),
      'two entities share a name, and the server can reach only the first')
  undo:
    # The server can only append. Emptying each list and filling it again brings back its order. That is
    # needed only if the entities have one of the observations, which then counts once in the two lists together.
    - when: &had_any >-
        len(unique(concat(flatten($state.nodes.entities[*].observations), flatten($args.deletions[*].observations))))
        < len(unique(flatten($state.nodes.entities[*].observations)))
        + len(unique(flatten($args.deletions[*].observations)))
      tool: delete_observations
      args:
        deletions:
          $each: $state.nodes.entities
          $do: { entityName: $item.name, observations: $item.observations }
    - when: *had_any
      tool: add_observations
      args:
        observations:
          $each: $state.nodes.entities
          $do: { entityName: $item.name, contents: $item.observations }
  provenance: *provenance

# Reads. A contract whose effects are all `read` is a read, whatever its `reversibility`.

- belay_contract: "0.2"
  tool: read_graph
  summary: Reads the whole graph.
  reversibility: irreversible
  effects: [{ type: read, resource: memory.graph }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: search_nodes
  summary: Finds entities by text, with their relations.
  reversibility: irreversible
  effects: [{ type: read, resource: memory.graph }]
  provenance: *provenance

- belay_contract: "0.2"
  tool: open_nodes
  summary: Reads entities by name, with their relations.
  reversibility: irreversible
  effects: [{ type: read, resource: memory.graph }]
  provenance: *provenance
