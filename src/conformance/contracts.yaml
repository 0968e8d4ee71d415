- belay_contract: "0.1"
  tool: put
  reversibility: reversible
  effects: [{ type: update, resource: entry, count: "1" }]
  # Each check has a world of its own, so its entries must not pass for those of another check on the same store.
  capture: { as: old, tool: get, args: { key: $args.key, world: $context.session_id } }
  undo: { tool: restore, args: { key: $args.key, existed: $state.old.existed, value: $state.old.value } }

- belay_contract: "0.1"
  tool: create
  reversibility: reversible
  effects: [{ type: create, resource: entry, count: "1" }]
  undo: { tool: remove, args: { key: $args.key } }
  verification: { tool: get, args: { key: $args.key }, expect: not_found }

- belay_contract: "0.1"
  tool: remove
  reversibility: irreversible
  effects: [{ type: delete, resource: entry, count: "2" }]

- belay_contract: "0.1"
  tool: charge
  reversibility: reversible
  idempotency_key: $args.request
  effects: [{ type: spend, resource: card, count: "1" }]
  undo: { tool: refund, args: { id: $result.id, charged_at: $context.timestamp } }

- belay_contract: "0.1"
  tool: mail
  reversibility: irreversible
  effects: [{ type: send, resource: mail, count: "1" }]

- belay_contract: "0.1"
  tool: purge
  reversibility: irreversible
  effects: [{ type: delete, resource: record, count: "~500" }]

- belay_contract: "0.1"
  tool: sweep
  reversibility: irreversible
  effects: [{ type: delete, resource: record }]
