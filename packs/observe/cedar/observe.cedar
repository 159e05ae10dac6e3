// For watching before you write rules: every call is logged, and all but those on secret files run.

@id("observe")
permit (principal, action, resource);

@id("no-secrets")
@reason("secret files are off limits")
forbid (principal, action, resource)
when { context.facts.paths_any.contains("secret") };
