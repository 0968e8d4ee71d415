- belay_contract: "0.2"
  tool: pay
  summary: Pays someone from the office's account.
  input_schema:
    type: object
    properties: { to: { type: string }, euros: { type: integer, minimum: 1 } }
    required: [to, euros]
  reversibility: reversible
  effects: [{ type: spend, resource: account, amount: { value: $args.euros, currency: EUR } }]
  undo: { tool: recall, args: { transfer: $result.transfer } }

- belay_contract: "0.2"
  tool: archive
  summary: Moves letters from the inbox to the archive.
  input_schema:
    type: object
    properties: { letters: { type: array, items: { type: integer } } }
    required: [letters]
  reversibility: reversible
  effects: [{ type: update, resource: letter, count: $args.letters }]
  undo: { tool: unarchive, args: { letters: $result.moved } }
