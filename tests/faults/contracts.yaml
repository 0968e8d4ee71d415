- &add
  belay_contract: "0.2"
  tool: add
  summary: Nothing but a person can settle a lost answer
  reversibility: reversible
  idempotency_key: $args.key
  effects: [{ type: create, resource: item, count: 1 }]
  capture: { as: old, tool: find, args: { item: $args.item }, compare: $snapshot.present }
  undo: { tool: remove, args: { item: $args.item } }

- <<: *add
  tool: add_reconciled
  summary: A read settles a lost answer
  reconcile: { tool: find, args: { item: $args.item }, applied_if: $result.present == true }

- <<: *add
  tool: add_idempotent
  summary: The tool ignores a key that it has seen, so a call may be sent again
  idempotent: true

- belay_contract: "0.2"
  tool: add_blind
  summary: Has no key and no capture, so nothing can settle a lost undo either
  reversibility: reversible
  effects: [{ type: create, resource: item, count: 1 }]
  undo: { tool: remove, args: { item: $args.item } }

- belay_contract: "0.2"
  tool: add_forever
  summary: Needs an approval
  reversibility: irreversible
  effects: [{ type: create, resource: item, count: 1 }]
