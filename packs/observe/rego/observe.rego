# For watching before you write rules: every call is logged, and all but those on secret files run.
package foresign

allow contains "observe"

deny contains {"id": "no-secrets", "reason": "secret files are off limits"} if "secret" in input.facts.paths_any
