"""The one road from a request to its outcome: validate, plan, run, judge. No HTTP."""
