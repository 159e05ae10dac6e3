# What this pack must decide, in either language.
cases:
  - name: even a delete runs
    capability: workspace.delete_file
    arguments: {path: notes.txt}
    expect: allow
    rules: [observe]

  - name: a secret is denied
    capability: workspace.read_file
    arguments: {path: .env}
    expect: deny
    rules: [no-secrets]
