roles:
  librarian:
    permitted_tools: [loan_show, loan_renew]
  reader:
    permitted_tools: []
