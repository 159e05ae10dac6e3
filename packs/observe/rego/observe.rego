# For watching before you write rules: every call is logged, and runs unless it would leak or overwrite a secret.
package foresign

allow contains "observe"

deny contains {"id": "no-secrets", "reason": "secret files are off limits"} if "secret" in input.facts.paths_any

# This neither allows nor denies. It has credentials masked in whatever a tool gives back.
redact contains {"id": "mask-credentials", "classes": ["credential"]}

deny contains {
	"id": "no-masks-written",
	"reason": "the arguments hold a mask. Written back, it would overwrite the real secret. A call that changes only other lines can run",
} if {
	not "read" in input.capability.tags
	input.facts.holds_mask
}
