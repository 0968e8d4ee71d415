- belay_contract: "0.1"
  tool: notes.edit
  summary: Replaces a note's text
  reversibility: conditional
  conditions:
    - "$state.before.existed == true"
  capture: { tool: notes.get, args: { id: "$args.id" }, as: before }
  undo:
    tool: notes.edit
    args: { id: "$args.id", text: "$state.before.text" }
  verification: { tool: notes.get, args: { id: "$args.id" }, expect: { text: "$state.before.text" } }
  effects:
    - { type: update, resource: notes.note, count: "1" }
  idempotent: true
  redact: ["$args.token"]
  sql: { statement: "UPDATE notes SET text = :text", params: { text: "$args.text" } }
  constraints: { max_batch: 10, team: support }
  provenance: { declared_by: integrator, verified: false }
- belay_contract: "0.2"
  tool: shop.order
  version: "1.2.0"
  reversibility: reversible
  effects:
    - type: spend
      resource: shop.card
      amount:
        value: 19.99
        currency: EUR
    - { type: create, resource: shop.line, count: "len($args.lines)" }
  capture:
    - { as: cart, tool: shop.cart, absent_if: "contains($error.message, 'empty')", compare: "$snapshot.lines" }
    - { as: quote, tool: shop.order, args: { preview: true }, dry_run: true }
  undo:
    - { tool: shop.cancel, each: "$result.lines", when: "$item.open", args: { line: "$item.id" } }
    - { tool: shop.refund, args: { order: "$result.id" } }
  reconcile: { tool: shop.find, args: { ref: "$args.ref" }, applied_if: "exists($result.id)" }
  idempotency_key: "$args.ref"
  input_schema: { type: object, required: [ref, lines] }
  output_schema: { type: object }
  timeout_ms: 5000
  retry: { max_attempts: 3 }
  confirm: false
