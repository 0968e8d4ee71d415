# Every call names its `job`, and every undo its step, so that the world can tell whose a request is.

- &entry
  belay_contract: "0.2"
  tool: set
  summary: Only a person can settle it
  reversibility: reversible
  effects: [{ type: update, resource: entry, count: 1 }]
  capture: { as: old, tool: get, args: { key: $args.key }, ignore: [tick] }
  undo:
    tool: restore
    args: { session: $context.session_id, step: $context.step_seq, call: 0, key: $args.key, value: $state.old.value }

- <<: *entry
  tool: put
  summary: A read settles it
  # An agent may make the same call twice on purpose, and a read must not take one for the other.
  reconcile:
    tool: written
    args: { session: $context.session_id, step: $context.step_seq }
    applied_if: $result.existed

- <<: *entry
  tool: paint
  summary: Doing it twice is like doing it once
  idempotent: true

- belay_contract: "0.2"
  tool: pair
  summary: Takes two calls to undo
  reversibility: reversible
  effects: [{ type: update, resource: entry, count: 2 }]
  capture:
    - { as: one, tool: get, args: { key: $args.key }, ignore: [tick] }
    - { as: two, tool: get, args: { key: $args.other }, ignore: [tick] }
  undo:
    - tool: restore
      args: { session: $context.session_id, step: $context.step_seq, call: 0, key: $args.key, value: $state.one.value }
    - tool: restore
      args: { session: $context.session_id, step: $context.step_seq, call: 1, key: $args.other, value: $state.two.value }

- &payment
  belay_contract: "0.2"
  tool: tip
  summary: Only a person can settle it, and nothing shows whether its undo worked
  reversibility: reversible
  idempotency_key: $args.request
  effects: [{ type: spend, resource: card, amount: { value: $args.amount, currency: EUR } }]
  undo:
    tool: repay
    args: &payment_undo
      { session: $context.session_id, step: $context.step_seq, call: 0, id: $result.id, amount: $args.amount }

- <<: *payment
  tool: charge
  summary: A read settles it
  reconcile: { tool: receipt, args: { job: $args.job, request: $args.request }, applied_if: $result.existed }
  undo: { tool: refund, args: *payment_undo }
  verification: { tool: payment, args: { id: $result.id }, expect: not_found }

- <<: *payment
  tool: book
  summary: Its upstream answers a repeated key with the first result
  idempotent: true
  undo: { tool: cancel, args: *payment_undo }

- belay_contract: "0.2"
  tool: refund
  summary: An undo that a read settles
  reversibility: irreversible
  effects: []
  reconcile: { tool: payment, args: { id: $args.id }, applied_if: not $result.existed }

- belay_contract: "0.2"
  tool: cancel
  summary: An undo whose upstream knows a repeated key
  reversibility: irreversible
  effects: []
  idempotent: true

- belay_contract: "0.2"
  tool: mail
  reversibility: irreversible
  effects: [{ type: send, resource: mail, recipients: $args.amount }]

- <<: *entry
  tool: wipe
  summary: Policy denies it
