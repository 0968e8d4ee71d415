belay_policy: "0.2"
caps:
  - { match: { effect: spend }, max_amount: { value: 50, currency: EUR }, over: pause }
  # One bot serves all tenants, and has this much a day in each.
  - { match: { effect: spend }, max_amount: { value: 200, currency: EUR }, per: identity, window: 1d, over: deny }
tools:
  - { match: close_ticket, when: "$context.scope == 'globex'", verdict: pause }
  - { match: mail.send, verdict: allow }
approvals: { self_approval: false }
