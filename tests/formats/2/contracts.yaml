- belay_contract: "0.2"
  tool: set
  reversibility: reversible
  effects: [{ type: update, resource: entry, count: 1 }]
  capture: { tool: get, args: { key: $args.key }, as: old }
  undo: { tool: set, args: { key: $args.key, value: $state.old.value } }

- belay_contract: "0.2"
  tool: set_secret
  reversibility: reversible
  effects: [{ type: update, resource: entry, count: 1 }]
  redact: [$args.value, $state.old.value]
  capture: { tool: get, args: { key: $args.key }, as: old }
  undo: { tool: set_secret, args: { key: $args.key, value: $state.old.value } }

- belay_contract: "0.2"
  tool: charge
  version: 1.0.0
  reversibility: reversible
  effects: [{ type: spend, resource: card, amount: { value: $args.euros, currency: EUR } }]
  idempotency_key: $args.order
  timeout_ms: 120000
  reconcile: { tool: find_charge, args: { order: $args.order }, applied_if: $result.id != null }
  undo: { tool: refund, args: { id: $result.id } }

- belay_contract: "0.1"
  tool: mail
  reversibility: irreversible
  effects: [{ type: send, resource: mail, recipients: 1 }]
