"""Run compiled rules as queries: relations, matches and findings."""
