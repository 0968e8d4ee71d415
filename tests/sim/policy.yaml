# `rules.rs` holds each of these against the world.
defaults:
  quota: { enabled: true, window: 20s, max_irreversible_actions: 1, verdict: deny }
caps:
  - { match: { effect: spend }, max_amount: { value: 90, currency: EUR }, per: session, over: deny }
  - { match: { effect: spend }, max_amount: { value: 110, currency: EUR }, per: identity, window: 20s, over: deny }
tools:
  - { match: wipe, verdict: deny }
  - { match: "{tip,charge,book}", when: $args.amount > 40, verdict: pause }
  - { match: "{repay,refund,cancel}", when: $args.amount == 30, verdict: pause }
approvals: { expires: 20s }
