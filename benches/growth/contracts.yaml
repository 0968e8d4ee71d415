- belay_contract: "0.2"
  tool: set
  reversibility: reversible
  input_schema: &schema
    type: object
    required: [key, value]
    properties: { key: { type: string }, value: { type: integer } }
  effects: [{ type: update, resource: kv.key, count: 1 }]
  undo: { tool: set, args: { key: $result.key, value: 0 } }

- belay_contract: "0.2"
  tool: get
  reversibility: irreversible
  input_schema: *schema
  effects: [{ type: read, resource: kv.key, count: 1 }]

- belay_contract: "0.2"
  tool: mail
  summary: Has no undo, and so waits for approval
  reversibility: irreversible
  effects: [{ type: send, resource: mail, count: 1 }]

- belay_contract: "0.2"
  tool: clear
  reversibility: reversible
  effects: [{ type: delete, resource: folder, count: 1 }]
  capture: { as: folder, tool: belay.files.snapshot, args: { path: $args.path }, compare: $snapshot.content }
  undo: { tool: belay.files.restore, args: { snapshot: $state.folder } }
