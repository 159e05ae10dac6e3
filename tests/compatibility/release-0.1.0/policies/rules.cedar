@id("all") permit (principal, action, resource);

@id("budget") forbid (principal, action == Action::"bank.pay", resource)
when { context.history.counters.paid.greaterThan(decimal("10.0")) };

@id("hold") @require_approval
forbid (principal, action in [Action::"bank.close", Action::"bank.unlock"], resource);

@id("outbound") @require_approval forbid (principal, action in Action::"tag:outbound", resource)
when { context.history.tags.contains("untrusted") }
unless { ["trusted"].containsAll(context.facts.provenance) };
