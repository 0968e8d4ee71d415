belay_policy: "0.2"
caps:
  - { match: { effect: spend }, max_amount: { value: 100, currency: EUR }, over: pause }
  - { match: { effect: spend }, max_amount: { value: 400, currency: EUR }, per: identity, window: 7d, over: deny }
rate_limits:
  - { match: mail, calls: 50, every: 1d, shared: true }
