from foresign.facts.gather import questions_about

__all__ = ["questions_about"]
