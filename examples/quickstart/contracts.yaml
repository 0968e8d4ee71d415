- belay_contract: "0.2"
  tool: crm.delete_stale
  summary: Deletes the customers last seen before a year
  reversibility: reversible
  input_schema:
    type: object
    required: [before_year]
    properties: { before_year: { type: integer } }
  capture: { as: stale, tool: crm.find_stale, args: { before_year: $args.before_year } }
  effects: [{ type: delete, resource: crm.customer, count: $state.stale.customers }]
  undo: { tool: crm.restore, args: { customers: $state.stale.customers } }

- belay_contract: "0.2"
  tool: files.write
  summary: Creates or overwrites a text file
  reversibility: reversible
  capture: { as: file, tool: belay.files.snapshot, args: { path: $args.path }, compare: $snapshot.content }
  effects: [{ type: update, resource: file, count: 1 }]
  undo: { tool: belay.files.restore, args: { snapshot: $state.file } }
