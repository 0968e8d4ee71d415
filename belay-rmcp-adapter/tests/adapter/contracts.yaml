# For server.py. `wipe` has none, on purpose.
- belay_contract: "0.1"
  tool: set
  reversibility: reversible
  capture: { tool: get, args: { key: "$args.key" }, as: before }
  undo: { tool: set, args: { key: "$args.key", value: "$state.before.value" } }
  effects: [{ type: update, resource: fixture.key, count: "1" }]

- belay_contract: "0.1"
  tool: mail
  reversibility: irreversible
  effects: [{ type: send, resource: fixture.mail, count: "1", recipients: "$args.to" }]
