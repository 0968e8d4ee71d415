belay_contract: "0.2"
tool: mail.send
summary: Sends a mail to a customer.
input_schema:
  type: object
  required: [to, text]
  properties: { to: { type: string, format: email }, text: { type: string, maxLength: 2000 } }
reversibility: irreversible
effects: [{ type: send, resource: mail, recipients: 1 }]
